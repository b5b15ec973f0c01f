"""The encoder, the heads, score pooling, and the stored model."""
