"""From image files, annotations and label tables to bags of stain-normalized patches."""
