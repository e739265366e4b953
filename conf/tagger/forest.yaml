# A random forest.
_target_: mirtag.taggers.classifier
estimator: sklearn.ensemble.RandomForestClassifier
class_weight: null
n_estimators: 300
criterion: gini
max_features: sqrt
regressor: {estimator: sklearn.ensemble.RandomForestRegressor, criterion: squared_error}
search:
  min_samples_leaf: {low: 1, high: 16, log: true}
  min_samples_split: {low: 2, high: 32, log: true}
  max_features: {low: 0.02, high: 0.5, log: true}
