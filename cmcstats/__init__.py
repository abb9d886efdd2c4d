"""Calibrated predictive distributions of individual treatment effects, from one formula."""

from importlib.metadata import version

import lazy_loader

__version__ = version("cmcstats")
# Each name is imported on first use, so that loading a model does not wait for the code that fits.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
