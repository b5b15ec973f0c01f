"""Random crops of training examples, and random changes of their color, resolution and artifacts."""
