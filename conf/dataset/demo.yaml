# Synthetic songs, generated on first use.
_target_: mirtag.datasets.Demo
path: outputs/demo
n_songs: 90
