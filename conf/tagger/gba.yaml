# Gaussian Bernoulli Average: the cba model on reference=gmm.
_target_: mirtag.taggers.GBA
named: {codebook: CBA, gmm: GBA}
tol: 1.0e-4
max_iter: 500
search:
  max_iter: {low: 2, high: 200, log: true}
