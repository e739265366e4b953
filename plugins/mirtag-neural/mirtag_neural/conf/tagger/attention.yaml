# Attention pooling over any frames or embeddings; shows where in a song each tag is heard.
_target_: mirtag_neural.attention.Attention
width: 256
dropout: 0.5
learning_rate: 1.0e-3
device: cpu  # or cuda, cuda:1, mps
search:
  learning_rate: {low: 1.0e-4, high: 1.0e-2, log: true}
  dropout: {low: 0.0, high: 0.7}
