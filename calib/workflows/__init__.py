"""Work that runs or revisits whole studies: variants, redrawing, suggestions and refinement."""

from calib.core.lazy import submodules

__getattr__ = submodules(__name__)
