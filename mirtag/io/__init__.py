"""File formats: audio, metadata, spreadsheets, arrays and playlists."""
