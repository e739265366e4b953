# @package _global_
# The most accurate system that needs no pretrained weights.
defaults:
  - override /features: sound_summary
  - override /reference: summary
  - override /tagger: kernel_ridge
