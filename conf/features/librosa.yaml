# The 70 features of `mirtoolbox`, computed with librosa's algorithms.
_target_: mirtag.features.Librosa
sample_rate: 22050
