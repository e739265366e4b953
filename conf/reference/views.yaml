# Timbre, texture, rhythm and harmony together, with any table or lyrics.
_target_: mirtag.references.Combined
parts:
  moments: {use: moments, deviation: true, columns: ["!mel_*", "!chroma_[A-G]*"]}
  fisher: {use: fisher, max_frames: 60000, columns: ["!mel_*", "!ddmfcc_*", "!chroma_*", "!key_clarity", "!mode", "!hcdf"]}
  bands: {use: bands}
  patches: {use: patches}
  rhythm: {use: rhythm}
  harmony: {use: harmony}
  columns: {use: columns}
  words: {use: words}
may_lack: [mel_*, chroma_*]
