"""The encoder-decoder network of the tissue and cell tasks, and its modules."""
