# A song's mean posterior for each component of a Gaussian mixture (the LMSA paper's Eq. 3-4).
_target_: mirtag.references.GMM
n_components: 256
frame_fraction: 0.25
max_frames: 250000
covariance_type: diag
reg_covar: 1.0e-3
search:
  n_components: [32, 64, 128, 256, 512]
