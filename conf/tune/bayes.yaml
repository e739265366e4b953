# Bayesian optimisation (a Gaussian process with expected improvement), inside each training fold.
_target_: mirtag.training.tuning.Tuner
method: bayes
n_trials: 25
n_folds: 3
space: {}
