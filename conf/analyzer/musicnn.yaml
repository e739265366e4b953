# musicnn's embeddings and tag probabilities, averaged over a song.
_target_: mirtag.features.MusicnnAnalyzer
