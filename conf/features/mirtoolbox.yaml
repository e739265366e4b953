# 70 features of level, timbre and harmony every 25 ms (the LMSA paper's Table 1), as MIRtoolbox defines them.
_target_: mirtag.features.MIRtoolbox
sample_rate: 22050
