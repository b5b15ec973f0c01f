"""The definition of a per-slide job, the registry of jobs, and the fingerprint of a result."""
