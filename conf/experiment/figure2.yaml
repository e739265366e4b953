# @package _global_
# CBA and LMSA on both references, with 64 to 2,048 components (the LMSA paper's Figure 2).
defaults:
  - override /protocol: paper

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      reference: codebook,gmm
      tagger: cba,lmsa
      reference.n_components: 64,128,256,512,1024,2048
