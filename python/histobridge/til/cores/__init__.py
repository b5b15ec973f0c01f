"""sTIL scores for the cores of a TMA, and for its patients."""
