"""Finding and naming the cores of a TMA slide. The command line imports `settings`, so nothing is imported here."""
