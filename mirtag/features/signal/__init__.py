"""Signal processing shared by the extractors: framing, spectra, Table 1 features and song-level statistics."""
