# The dataset's predefined folds or split, or else five folds grouped by artist.
_target_: mirtag.evaluation.protocol.Protocol
by: auto  # or given, artist, song
n_folds: 5
n_repeats: 1
songs_per_tag: null  # limits the training songs of each tag
