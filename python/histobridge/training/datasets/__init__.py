"""The public datasets: the meaning of their labels, and their readers."""
