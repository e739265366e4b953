# Log-mel spectrograms.
_target_: mirtag.features.LogMel
sample_rate: 22050
n_mels: 64
