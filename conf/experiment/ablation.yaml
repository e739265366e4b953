# @package _global_
# An ablation of experiment=best: with all views, and without each view in turn.
defaults:
  - best
  - _self_

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      ++reference.without: none,moments,bands,rhythm,harmony,msd,mtt,known_tags
