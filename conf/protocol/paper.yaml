# The LMSA paper's protocol: 10 repeats of 3 random folds, with the reference fitted on all clips.
_target_: mirtag.evaluation.protocol.Protocol
by: song
n_folds: 3
n_repeats: 10
stratify: false
reference_on_all: true
