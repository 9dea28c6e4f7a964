"""Bayesian calibration of expensive physics models, with held-out validation built in."""

import lazy_loader

__version__ = "0.3.0.dev0"

# The names stand in __init__.pyi. Each is imported on first use, so that the command starts quickly.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
