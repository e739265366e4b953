# The parts of a song's summary as views, with any precomputed frames, table or lyrics.
_target_: mirtag.references.Combined
parts:
  moments: {_target_: mirtag.references.SummaryValues, columns: moments_*}
  bands: {_target_: mirtag.references.SummaryValues, columns: bands_*}
  rhythm: {_target_: mirtag.references.SummaryValues, columns: rhythm_*}
  harmony: {_target_: mirtag.references.SummaryValues, columns: harmony_*}
  msd: {_target_: mirtag.references.SummaryValues, columns: msd_embedding_*}
  mtt: {_target_: mirtag.references.SummaryValues, columns: mtt_embedding_*}
  known_tags: {_target_: mirtag.references.KnownTags}
  frames: {use: moments, deviation: true}
  columns: {use: columns}
  words: {use: words}
may_lack: [msd_*, mtt_*]
