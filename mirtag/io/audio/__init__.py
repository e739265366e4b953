"""Audio decoding, excerpt selection, silence removal and landmark fingerprints."""
