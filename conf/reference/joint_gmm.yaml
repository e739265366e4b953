# A Gaussian mixture fitted jointly with each component's tag distribution.
_target_: mirtag.references.JointGMM
n_components: 256
frame_fraction: 0.25
max_frames: 250000
tag_weight: 5.0
search:
  tag_weight: {low: 0.5, high: 50.0, log: true}
