# Audio and lyrics taggers, combined by stacking or Bayesian averaging; selects reference=combined.
defaults:
  - override /reference@_global_.reference: combined

_target_: mirtag.taggers.Ensemble
method: stacking  # or bma
cooccurrence: false
members:
  svm: {use: svm}
  ridge: {use: kernel_ridge}
  words: {use: multinomial_nb}
views:
  svm: [frames, summary, vectors]
  ridge: [frames, summary, vectors]
  words: [words]
search:
  method: [stacking, bma]
  members.svm.C: {low: 0.3, high: 100.0, log: true}
