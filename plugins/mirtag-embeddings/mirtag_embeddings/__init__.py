"""Frame-level embeddings from pretrained audio encoders. Imported at every start of mirtag, so it has no imports."""
