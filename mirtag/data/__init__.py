"""The types that pass between the stages: labels, frames, song vectors and folds."""
