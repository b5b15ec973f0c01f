"""Inference on a device: device selection, precision, int8 and out-of-memory recovery."""
