"""A model on disk: config, tokenizer, preprocessing and downloads. Nothing here imports torch."""
