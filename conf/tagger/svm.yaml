# A support vector machine with a Gaussian kernel.
_target_: mirtag.taggers.classifier
estimator: sklearn.svm.SVC
class_weight: null
steps:
  - _target_: sklearn.preprocessing.StandardScaler
C: 3.0
gamma: scale
regressor: {estimator: sklearn.svm.SVR}
search:
  C: {low: 0.1, high: 300.0, log: true}
  gamma: {low: 1.0e-4, high: 0.3, log: true}
