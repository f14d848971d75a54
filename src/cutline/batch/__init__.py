"""Captioning many files: listing the inputs, writing results as they come, and continuing an earlier run."""
