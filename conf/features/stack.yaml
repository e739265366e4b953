# Log-mel spectra and the 70 `mirtoolbox` features, with silence trimmed and the level normalized.
_target_: mirtag.features.Stack
sample_rate: 22050
trim: true
normalize: true
parts:
  mel: {use: logmel}
  table1: {use: mirtoolbox}
