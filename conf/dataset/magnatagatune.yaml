# MagnaTagATune: the top 50 tags and the standard split.
_target_: mirtag.datasets.MagnaTagATune
path: null
