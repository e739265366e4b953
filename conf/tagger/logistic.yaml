# Logistic regression, the linear baseline. Ridge regression for ratings.
_target_: mirtag.taggers.classifier
estimator: sklearn.linear_model.LogisticRegression
class_weight: null
steps:
  - _target_: sklearn.preprocessing.StandardScaler
C: 0.03
max_iter: 1000
regressor: {estimator: sklearn.linear_model.RidgeCV, alphas: [0.1, 1.0, 10.0, 100.0, 1000.0, 10000.0]}
search:
  C: {low: 1.0e-4, high: 10.0, log: true}
