"""Discovery of QuPath, and installation of the extension."""
