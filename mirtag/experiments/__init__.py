"""Runs, sweeps, replays and comparisons: the workflows behind the commands and the Python API."""
