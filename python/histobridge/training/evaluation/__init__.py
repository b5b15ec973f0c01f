"""Accuracy of the networks and of the score on public data, measured through the jobs that users run."""
