"""One job over many slides: inputs, worker processes, resume and cohort tables."""
