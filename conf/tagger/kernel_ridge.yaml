# Kernel ridge regression of vote fractions on all views; selects its own regularisation.
_target_: mirtag.taggers.KernelRidge
gamma: null
max_landmarks: 2500
view_priors: {msd: 4.0, mtt: 2.0}  # initial weights, 1 for unlisted views; all are then learned
search:
  gamma: {low: 0.2, high: 5.0, log: true}
