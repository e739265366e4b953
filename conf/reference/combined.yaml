# Several references, each one view; by default one for each input type.
_target_: mirtag.references.Combined
parts:
  frames: {use: moments}
  summary: {_target_: mirtag.references.SummaryValues, columns: ["!check_*", "!*_tag_*"]}
  columns: {use: columns}
  words: {use: words}
