"""The measurements that the docs cite. Run `python -m benchmarks.SUBJECT COMMAND` from the repository root."""
