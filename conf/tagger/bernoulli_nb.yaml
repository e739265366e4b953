# Naive Bayes on word presence.
_target_: mirtag.taggers.classifier
estimator: sklearn.naive_bayes.BernoulliNB
class_weight: null
needs_counts: true
alpha: 1.0
search:
  alpha: {low: 0.01, high: 10.0, log: true}
