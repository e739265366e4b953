# An MLP on mean embeddings, with learned weights over an encoder's layers.
_target_: mirtag_neural.probe.Probe
width: 512
dropout: 0.2
learning_rate: 1.0e-3
device: cpu  # or cuda, cuda:1, mps
search:
  learning_rate: {low: 5.0e-5, high: 1.0e-2, log: true}
  dropout: {low: 0.0, high: 0.7}
