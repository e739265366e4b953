"""Readers of labels, features, embeddings and lyrics that several datasets use."""
