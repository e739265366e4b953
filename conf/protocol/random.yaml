# Five random folds, as in the genre paper; artist leakage may inflate scores.
_target_: mirtag.evaluation.protocol.Protocol
by: song
n_folds: 5
n_repeats: 1
