# @package _global_
# Four classifiers on three forms of the timbre fingerprint (the genre paper's table for sound).
defaults:
  - override /reference: fingerprint

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      tagger: forest,lda,qda,svm
      reference.step: none,loudest,product
