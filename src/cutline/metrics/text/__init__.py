"""Captions as tokens, and tokens as arrays."""
