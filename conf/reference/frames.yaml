# The unpooled frames, for a tagger that reads sequences.
_target_: mirtag.references.Sequences
columns: null
