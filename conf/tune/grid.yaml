# Grid search, inside each training fold.
_target_: mirtag.training.tuning.Tuner
method: grid
n_trials: 25
n_folds: 3
space: {}
