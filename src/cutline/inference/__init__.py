"""Captioning with a saved model: engines, precision, batching and export."""
