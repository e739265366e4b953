# CAL500, in its published layout or as an ARFF file.
_target_: mirtag.datasets.CAL500
path: null
tags: paper
