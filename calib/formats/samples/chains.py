"""One source of samples as tables: one for each chain in it."""

import io
import json
import re
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from calib.core.errors import InputError, did_you_mean, listing, located
from calib.formats.tables.reader import TableSource, TextTable, read_table
from calib.formats.tables.sources import (
    MAX_CELLS,
    format_suffix,
    read_bytes,
    read_lines,
    require_within,
    split_sheet,
    unreadable,
)

MISFIT = "minuslogpost"
"""The second column of a GetDist, cobaya or MontePython chain."""
_HDF5 = (".nc", ".h5", ".hdf5", ".hdf")
_GROUPS = ("posterior", "posterior_samples")


def read_chains(source: TableSource, names: Sequence[str] | None) -> list[TextTable]:
    """`names` are for columns that have none."""
    if not isinstance(source, str | PathLike):
        return [read_table(source, names)]
    path = files_of(Path(source))[0]
    with located(source):
        if (suffix := format_suffix(path)) in _HDF5:
            arrays = _from_hdf5(path, _split_group(Path(source))[1])
        elif suffix in (".npy", ".npz"):
            arrays = _from_numpy(path, names)
        elif suffix == ".json":
            arrays = _from_bilby(path)
        else:
            listed = names or _chain_names(path)
            table = read_table(source, listed)
            return [replace(table, units={**table.units, **_scale_factors(path)})]
        return [replace(read_table(chain), source=str(source)) for chain in _split(arrays)]


def files_of(path: Path) -> list[Path]:
    """The file that holds the samples at `path`, then any that names their columns."""
    path = path / "posterior.nc" if path.is_dir() else split_sheet(_split_group(path)[0])[0]
    if format_suffix(path) != ".txt":
        return [path]
    stem = Path(path.name.removesuffix(".gz")).stem
    beside = (path.with_name(f"{root}.paramnames") for root in (stem, re.sub(r"[._]\d+$", "", stem)))
    return [path, *[file for file in beside if file.is_file()][:1]]


def _split_group(path: Path) -> tuple[Path, str]:
    """The file and the group that `file.h5#group` names."""
    match = re.fullmatch(r"(.*\.(?:nc|h5|hdf5?))#(.+)", path.as_posix(), re.IGNORECASE)
    return (Path(match[1]), match[2]) if match else (path, "")


def _described(path: Path) -> dict[str, str]:
    """The label of each name in a chain's .paramnames file. A star there marks a derived quantity."""
    lines = [line.split(None, 1) for file in files_of(path)[1:] for line in read_lines(file)]
    return {words[0].rstrip("*"): "".join(words[1:]) for words in lines if words and words[0][0] != "#"}


def _chain_names(path: Path) -> list[str] | None:
    return ["weight", MISFIT, *names] if (names := _described(path)) else None


def _scale_factors(path: Path) -> dict[str, str]:
    """MontePython writes a parameter divided by its scale, and shows that only in the label."""
    found = {name: re.match(r"\$?(10\^\{[-+]?\d+\})", label) for name, label in _described(path).items()}
    return {name: match[1] for name, match in found.items() if match}


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (OSError, EOFError, ValueError, MemoryError, zipfile.BadZipFile) as error:
        raise unreadable(error) from error


def _from_numpy(path: Path, names: Sequence[str] | None) -> dict[str, Any]:
    with _reading():
        loaded = np.load(io.BytesIO(read_bytes(path)), allow_pickle=False)
        arrays = {"": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    columns: dict[str, Any] = {}
    for key, array in arrays.items():
        if array.dtype.names:
            columns |= {name: array[name] for name in array.dtype.names}
        elif names and array.ndim > 1 and array.shape[-1] == len(names):
            if names[0] in columns:
                raise InputError(
                    f"several arrays have {len(names)} columns", remedy="Save one of them alone."
                )
            columns |= dict(zip(names, np.moveaxis(array, -1, 0), strict=True))
        elif key or (names and len(names) == array.ndim == 1):
            columns[key or "".join(names or ())] = array
    # Walkers are fewer than their steps, whichever axis comes first.
    columns = {
        name: array.T if array.ndim == 2 and len(array) > array.shape[1] else array
        for name, array in columns.items()
    }
    shapes = [array.shape for array in columns.values() if array.ndim and array.dtype.kind in "iuf"]
    nameless = len(shapes) == 1 or len({len(shape) for shape in shapes}) > 1
    if not shapes or (not names and nameless and max(map(len, shapes)) > 1):
        held = listing(f"{key or 'an array'} of shape {array.shape}" for key, array in arrays.items())
        raise InputError(
            f"holds {held or 'nothing'}, with {len(names) if names else 'no'} names for the columns",
            remedy="List one name for each entry of the last axis under the key `columns`.",
        )
    return columns


def _from_bilby(path: Path) -> dict[str, Any]:
    with _reading():
        content = json.loads(read_bytes(path))
        match content:
            case {"posterior": {"content": dict(columns)}}:
                return {name: np.array(values) for name, values in columns.items()}
    raise InputError(
        "is not a result of bilby: it has no table `posterior`", remedy="Save the samples as CSV."
    )


def _from_hdf5(path: Path, group: str) -> dict[str, Any]:
    import h5py

    with _reading(), path.open("rb") as stream, h5py.File(stream, "r") as file:
        if "nucalib_kind" in file.attrs:
            return _from_own(path)
        inside: list[str] = []
        file.visit(inside.append)
        tables = [name for name in inside if name.rpartition("/")[2] in _GROUPS] or [
            name for name in inside if isinstance(file.get(name), h5py.Dataset) and file[name].dtype.names
        ]
        if group and group not in inside:
            raise InputError(f"has no group {group!r}", remedy=did_you_mean(group, tables or inside))
        if not group and len(tables) > 1:
            remedy = f"Name one after the file, as in {path.name}#{tables[0]}."
            raise InputError(f"holds several sets of samples: {listing(tables)}", remedy=remedy)
        node = file[group or next(iter(tables), "/")]
        parts = {"": node} if isinstance(node, h5py.Dataset) else node
        # netCDF keeps the numbers of the chains and draws as scales.
        kept = {
            key: part for key, part in parts.items() if isinstance(part, h5py.Dataset) and not part.is_scale
        }
        require_within(sum(part.size or 0 for part in kept.values()), MAX_CELLS, "cells")
        return dict(column for key, part in kept.items() for column in _columns(key, np.asarray(part[()])))


def _columns(name: str, array: Any) -> Iterator[tuple[str, Any]]:
    """A record's fields, or each entry of a variable that is shaped (chain, draw, ...)."""
    if array.dtype.names:
        yield from ((field, array[field]) for field in array.dtype.names)
    elif array.ndim > 2:
        for index in np.ndindex(array.shape[2:]):
            yield f"{name}[{','.join(map(str, index))}]", array[:, :, *index]
    else:
        yield name, array


def _from_own(path: Path) -> dict[str, Any]:
    from calib.formats.stored.posterior import load_posterior

    posterior = load_posterior(path)
    known = posterior.diagnostics
    if failed := [*known.failed_checks] or ([] if known.converged else ["convergence"]):
        raise InputError(
            f"this result fails the check {listing(failed)}, so its samples cannot be built on",
            remedy="Read its report, mend its study and run it again.",
        )
    return dict(zip(posterior.names, np.moveaxis(posterior.chains, -1, 0), strict=True))


def _split(arrays: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Each chain of the numbers that are shaped (draws,) or (chains, draws). Smaller arrays are notes on the run."""
    numeric = {
        name: np.atleast_2d(a) for name, a in arrays.items() if a.ndim in (1, 2) and a.dtype.kind in "iuf"
    }
    if not numeric:
        raise InputError("holds no columns of numbers", remedy="Save the samples as CSV.")
    shape = max((array.shape for array in numeric.values()), key=np.prod)
    for chain in range(shape[0]):
        yield {name: array[chain] for name, array in numeric.items() if array.shape == shape}
