"""Stromal TIL density and PINS subtyping from H&E slides. The names in `__init__.pyi` load on first use."""

import lazy_loader

__version__ = "0.1.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
