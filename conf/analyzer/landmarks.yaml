# An audio fingerprint, for detecting duplicate recordings.
_target_: mirtag.features.LandmarkAnalyzer
