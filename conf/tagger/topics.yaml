# A linear SVM on latent Dirichlet allocation topics.
_target_: mirtag.taggers.classifier
estimator: sklearn.svm.LinearSVC
class_weight: null
needs_counts: true
steps:
  topics: {_target_: sklearn.decomposition.LatentDirichletAllocation, n_components: 10}
C: 1.0
search:
  C: {low: 0.01, high: 100.0, log: true}
  steps.topics.n_components: [10, 30, 100]
