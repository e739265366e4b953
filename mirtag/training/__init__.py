"""Training: reading the inputs, planning a pipeline, tuning its hyperparameters and fitting the final model."""
