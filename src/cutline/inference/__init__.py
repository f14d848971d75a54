"""Captioning with a saved model: engines, precision, batching and export."""

PRECISIONS = ("auto", "float32", "bfloat16", "int8")
ACCELERATIONS = ("off", "on", "compile")
