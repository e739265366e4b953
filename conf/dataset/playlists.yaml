# Playlists as positive examples of one tag each; selects the pipeline of experiment=best.
defaults:
  - override /features@_global_.features: summary
  - override /reference@_global_.reference: summary
  - override /tagger@_global_.tagger: kernel_ridge

_target_: mirtag.datasets.Playlists
path: null
music: null
