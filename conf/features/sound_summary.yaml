# One feature vector per song, without musicnn; needs no download.
_target_: mirtag.features.Summariser
musicnn: false
extra_analyzers: []  # additional analyzers, each a separate view
