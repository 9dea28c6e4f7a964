"""What the package writes: its own netCDF files, and exports for other tools."""

from calib.core.lazy import submodules

__getattr__ = submodules(__name__)
