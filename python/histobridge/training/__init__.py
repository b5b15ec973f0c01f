"""Training, fine-tuning and evaluation of the tissue and cell networks."""
