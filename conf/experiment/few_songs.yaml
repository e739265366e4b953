# @package _global_
# A learning curve over the number of training songs per tag, on a fixed test set.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      ++protocol.songs_per_tag: 5,10,20,40,80
