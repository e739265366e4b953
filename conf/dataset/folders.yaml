# One directory of songs per label.
_target_: mirtag.datasets.Folders
path: null
min_songs: 1
