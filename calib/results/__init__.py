"""A study's result: storing, opening, comparing and plotting it."""

from calib.core.lazy import submodules

__getattr__ = submodules(__name__)
