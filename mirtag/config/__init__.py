"""Hydra integration: override parsing, config composition and the run specification."""
