defaults:
  - _self_
  - features: mirtoolbox
  - reference: gmm
  - tagger: lmsa
  - dataset: demo  # after the three groups that a dataset may override
  - protocol: cv
  - tune: none
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

name: null  # saves the model under this name, for --model in any directory
seed: 0
n_jobs: -1  # worker processes; -1 is one per core
dask: null  # a scheduler's address, such as tcp://head:8786
cache_dir: outputs/cache
plugin_dir: null
fallback_references: [columns, words]  # tried for songs without frames, unless a reference is selected

tracking:
  uri: null  # MLFLOW_TRACKING_URI, or else outputs/mlflow.db
  experiment: mirtag
  log_model: true  # also logs a pyfunc model that MLflow can serve

# Unlabelled songs that the reference is also fitted on: 500 from `path`, or `max_songs` from the dataset.
unlabelled:
  path: null
  max_songs: null

diagnostics:
  learning_curve: false
  pca: false

hydra:
  output_subdir: null  # each run writes its own config.yaml, without credentials
  callbacks:
    narrow_sweeps: {_target_: mirtag.config.composing.CommandLineWins}
  run:
    dir: outputs/runs/${now:%Y-%m-%d_%H-%M-%S_%f}
  sweep:
    dir: outputs/sweeps/${now:%Y-%m-%d_%H-%M-%S_%f}
