# A song's histogram over K codewords from k-means (the LMSA paper's Eq. 1-2).
_target_: mirtag.references.Codebook
n_components: 256
frame_fraction: 0.25
max_frames: 250000
search:
  n_components: [32, 64, 128, 256, 512]
