# No hyperparameter search.
_target_: mirtag.training.tuning.Tuner
method: none
