"""Tables, plots and the HTML report. Matplotlib is imported only to draw a plot."""

import lazy_loader

# Every command imports this package, so its public names are imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
