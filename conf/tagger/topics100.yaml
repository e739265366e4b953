# A linear SVM on 100 latent Dirichlet allocation topics.
use: topics
steps:
  topics: {_target_: sklearn.decomposition.LatentDirichletAllocation, n_components: 100}
search:
  C: {low: 0.01, high: 100.0, log: true}
