"""The optimization step, step budget and checkpoint format of training, fine-tuning and PINS."""
