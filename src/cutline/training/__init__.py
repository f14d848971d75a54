"""Training: one loop, a file per objective, and the feature cache."""
