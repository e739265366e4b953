# @package _global_
# The most accurate system; downloads musicnn's weights once, and adapts to tables and lyrics.
defaults:
  - override /features: summary
  - override /reference: summary
  - override /tagger: kernel_ridge
