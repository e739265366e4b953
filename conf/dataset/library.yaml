# Labels from the audio files' tags.
_target_: mirtag.datasets.TaggedFiles
path: null
fields: [genre]
min_songs: 1
