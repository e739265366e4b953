"""A k-nearest-neighbour tagger. mirtag finds this package by its entry point, and its components under `conf/`.

mirtag imports this module at every start-up, so the code is in a separate module.
"""
