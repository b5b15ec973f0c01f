"""Regions, cells and heatmaps as arrays, and the raster on which regions are computed."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
