"""Neural taggers in PyTorch. mirtag imports this module at every start-up, so it must import nothing."""
