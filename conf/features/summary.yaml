# One feature vector per song, cached in the song store: 526 audio statistics and musicnn's embeddings.
_target_: mirtag.features.Summariser
musicnn: true
extra_analyzers: []  # additional analyzers, each a separate view
