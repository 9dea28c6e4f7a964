"""A netCDF file of named arrays and JSON metadata, with a kind, a format version and a checksum."""

import io
import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5netcdf
import h5py
import numpy as np
from numpy.typing import NDArray

from calib.core.errors import InputError, located
from calib.core.files import atomic, content_hash
from calib.formats.tables.sources import unreadable

MAX_STORE_BYTES = 4 * 10**9
_DAMAGE = (ArithmeticError, AttributeError, LookupError, OSError, RuntimeError, TypeError, ValueError)
_REMEDY = "Copy it again, or make it anew."


@dataclass(frozen=True)
class StoreGroup:
    arrays: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    """Named arrays of numbers or booleans, of any shape."""
    metadata: Mapping[str, Any] = field(default_factory=dict)
    """Anything that JSON holds."""
    groups: Mapping[str, "StoreGroup"] = field(default_factory=dict)
    dimensions: tuple[str, ...] = ()
    """Names for axes that all of the arrays share, for the benefit of other netCDF readers."""
    coordinates: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    """The numbers or names along an axis, for those readers, where they are not 0, 1, 2..."""


@dataclass(frozen=True, kw_only=True)
class Stored(StoreGroup):
    version: int


def write_store(path: str | Path, kind: str, version: int, group: StoreGroup) -> None:
    # In memory first, since HDF5 crashes the process once a write to disk has failed.
    content = io.BytesIO()
    # From this HDF5 version on, the file's own structure carries checksums.
    with h5netcdf.File(content, "w", libver=("v108", "v108")) as file:
        contents = json.dumps(_write_group(file, group), default=lambda value: value.tolist())
        attributes = {
            "nucalib_kind": kind,
            "nucalib_version": str(version),
            "nucalib_contents": contents,
            "nucalib_checksum": _checksum(contents, group),
        }
        for name, text in attributes.items():
            file.attrs[name] = np.bytes_(text)
    with atomic(path) as temporary:
        temporary.write_bytes(content.getbuffer())


@contextmanager
def open_store(path: str | Path, kind: str, newest_version: int) -> Iterator[Stored]:
    """Read the whole file. Errors that its content causes inside the block are reported as damage."""
    with located(path):
        _require_hdf5(Path(path), kind)
        try:
            # As a stream, since HDF5 refuses a file that this process has open with other flags, as in ArviZ.
            with Path(path).open("rb") as stream, h5py.File(stream, "r") as file:
                version = _require_format(file, kind, newest_version)
                contents = _attribute(file, "nucalib_contents")
                group = _Reader(Path(path).stat().st_size).group(file, json.loads(contents))
                if _checksum(contents, group) != _attribute(file, "nucalib_checksum"):
                    raise ValueError("its checksum does not match")
            yield Stored(group.arrays, group.metadata, group.groups, group.dimensions, version=version)
        except InputError:
            raise
        except _DAMAGE as error:
            detail = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
            raise InputError(f"this stored {kind} is damaged: {detail:.200}", remedy=_REMEDY) from error


def _checksum(contents: str, group: StoreGroup) -> str:
    arrays = (content_hash(_storable(array)) for array in group.arrays.values())
    return content_hash(contents, *arrays, *(_checksum("", child) for child in group.groups.values()))


def _storable(array: NDArray[Any]) -> NDArray[Any]:
    array = np.asarray(array)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"an array of {array.dtype} cannot be stored")
    return array.astype("i1" if array.dtype == bool else array.dtype.newbyteorder("<"), copy=False)


def _allowed(name: str) -> str:
    """A name that netCDF takes. The real one is kept in the table of contents."""
    name = name.encode(errors="replace")[:200].decode(errors="ignore")
    return re.sub(r"^(?!\w)| $|[/\x00-\x1f\x7f]", "_", name)


def _unused_name(name: str, taken: set[str]) -> str:
    name = _allowed(name)
    while name in taken:
        name += "_"
    taken.add(name)
    return name


def _write_group(node: Any, group: StoreGroup) -> dict[str, Any]:
    """Write the arrays, and return the group's table of contents."""
    taken = set(group.dimensions)
    # A name that can stay as it is must not lose its place to one that had to change.
    ordered = sorted(group.arrays, key=lambda name: name in taken or _allowed(name) != name)
    keys = {name: _unused_name(name, taken) for name in ordered}
    arrays = {}
    for name, given in group.arrays.items():
        array = _storable(given)
        axes = group.dimensions or [_unused_name(f"{keys[name]}_{n}", taken) for n in range(array.ndim)]
        for axis, size in zip(axes, array.shape, strict=True):
            if axis not in node.dimensions:
                node.dimensions[axis] = size
                if group.dimensions:
                    along = np.asarray(group.coordinates.get(axis, range(size)))
                    if along.dtype.kind == "U":
                        along = along.astype(h5py.string_dtype())
                    node.create_variable(axis, (axis,), data=along)
        node.create_variable(keys[name], tuple(axes), data=array)
        arrays[name] = {"key": keys[name], "boolean": np.asarray(given).dtype == bool}
    groups = {}
    for name, child in group.groups.items():
        key = _unused_name(name, taken)
        groups[name] = {"key": key} | _write_group(node.create_group(key), child)
    return {
        "arrays": arrays,
        "groups": groups,
        "dimensions": group.dimensions,
        "metadata": dict(group.metadata),
    }


def _require_hdf5(path: Path, kind: str) -> None:
    try:
        size = path.stat().st_size
        is_hdf5 = path.is_file() and h5py.is_hdf5(path)
    except OSError as error:
        raise unreadable(error) from error
    if size > MAX_STORE_BYTES:
        raise InputError(f"is larger than the limit of {MAX_STORE_BYTES // 10**9} GB for a stored {kind}")
    if not is_hdf5:
        raise InputError(f"is not a stored {kind}: it is not a netCDF-4 file", remedy="Check the path.")


def _attribute(file: h5py.File, name: str) -> str:
    described = file.attrs.get_id(name)
    if described.dtype.kind != "S" or described.shape != ():
        raise ValueError(f"{name} is not plain text")
    return bytes(file.attrs[name]).decode("ascii")


def _require_format(file: h5py.File, kind: str, newest_version: int) -> int:
    if "nucalib_kind" not in file.attrs:
        raise InputError(f"is not a stored {kind}: nucalib did not write it", remedy="Check the path.")
    if (found := _attribute(file, "nucalib_kind")) != kind:
        raise InputError(f"is a stored {found:.40}, not a stored {kind}", remedy="Check the path.")
    version = int(_attribute(file, "nucalib_version"))
    if version > newest_version:
        raise InputError(
            f"has format version {version}, and this nucalib reads up to version {newest_version}",
            remedy="Upgrade nucalib.",
        )
    return version


@dataclass
class _Reader:
    """Reads only plain numbers that lie in this file: no links, filters or data kept elsewhere."""

    bytes_left: int

    def group(self, node: h5py.Group, contents: Mapping[str, Any]) -> StoreGroup:
        arrays = {}
        for name, entry in contents["arrays"].items():
            array = self._array(self._member(node, entry["key"]))
            arrays[name] = array.astype(bool) if entry["boolean"] else array
        groups = {
            name: self.group(self._member(node, entry["key"]), entry)
            for name, entry in contents["groups"].items()
        }
        return StoreGroup(arrays, dict(contents["metadata"]), groups, tuple(contents["dimensions"]))

    @staticmethod
    def _member(node: h5py.Group, key: str) -> Any:
        if "/" in key or not isinstance(node.get(key, getlink=True), h5py.HardLink):
            raise ValueError(f"{key!r} is missing, or is a link")
        return node[key]

    def _array(self, dataset: h5py.Dataset) -> NDArray[Any]:
        layout = dataset.id.get_create_plist()
        if dataset.is_virtual or layout.get_external_count():
            raise ValueError(f"{dataset.name} refers to another file")
        if layout.get_nfilters() or dataset.dtype.kind not in "iuf":
            raise ValueError(f"{dataset.name} is not plain, uncompressed numbers")
        self.bytes_left -= math.prod(dataset.shape) * dataset.dtype.itemsize
        if self.bytes_left < 0:
            raise ValueError(f"{dataset.name} claims to be larger than the file")
        return np.asarray(dataset[()])
