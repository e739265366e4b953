# A short-chunk CNN; brings features=logmel.
defaults:
  - override /features@_global_.features: logmel
_target_: mirtag_neural.cnn.ShortChunkCNN
channels: 16  # the paper's 128 want a GPU
learning_rate: 1.0e-3
device: cpu  # or cuda, cuda:1, mps
search:
  learning_rate: {low: 1.0e-4, high: 3.0e-3, log: true}
  channels: [8, 16, 32]
