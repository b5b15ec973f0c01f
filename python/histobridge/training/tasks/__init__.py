"""What is specific to the tissue task or the cell task: configuration, targets, losses and final fits."""
