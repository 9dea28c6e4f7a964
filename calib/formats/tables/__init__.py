"""Tables of any form, read as named columns."""

from calib.core.lazy import submodules

__getattr__ = submodules(__name__)
