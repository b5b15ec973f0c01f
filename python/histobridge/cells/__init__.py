"""Detection of nuclei, their expansion into cells, and QuPath's 160 cell measurements."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
