"""Numerical routines and preprocessing steps that the taggers are built from."""
