"""The figures and HTML report of an sTIL result."""
