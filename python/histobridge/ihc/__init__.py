"""Labels for an H&E slide from an immunostain of the same or the next section."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
