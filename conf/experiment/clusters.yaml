# @package _global_
# Tag clusters from a reference of 16 components (the LMSA paper's Tables 2 to 4).
reference:
  n_components: 16
