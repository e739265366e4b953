# Codeword Bernoulli Average: a probability of each tag for each codeword; selects reference=codebook.
defaults:
  - override /reference@_global_.reference: codebook

_target_: mirtag.taggers.CBA
named: {codebook: CBA, gmm: GBA}
tol: 1.0e-4
max_iter: 500
search:
  max_iter: {low: 2, high: 200, log: true}
