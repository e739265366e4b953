# Labels in a CSV, TSV or xlsx file, with paths or a feature table.
_target_: mirtag.datasets.Table
path: null
features_path: null
task: null  # tags, classes or ratings; by default inferred from the labels
min_share: null
min_songs: 1
