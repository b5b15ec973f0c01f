"""Survival and agreement analyses of the scores of a cohort."""
