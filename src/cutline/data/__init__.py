"""Images, annotations and text. Nothing here imports torch."""
