# Latent Music Semantic Analysis: a distribution over tags for each latent class, fitted to vote counts.
_target_: mirtag.taggers.LMSA
named: {codebook: cwLMSA, gmm: postLMSA}
tol: 1.0e-4
max_iter: 500
smoothing: 0.0
search:
  smoothing: {low: 0.001, high: 3.0, log: true}
