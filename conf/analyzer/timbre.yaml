# 526 statistics of timbre, band levels, rhythm and harmony; needs no download.
_target_: mirtag.features.TimbreAnalyzer
