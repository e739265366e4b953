# The 70 features of `mirtoolbox`, computed with Essentia's algorithms.
_target_: mirtag.features.Essentia
sample_rate: 22050
