"""Beam search over numpy or torch arrays. Nothing here imports torch."""
