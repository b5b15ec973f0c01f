"""Fine-tuning on a laboratory's annotations, with a comparison of the models on held-out patients."""
