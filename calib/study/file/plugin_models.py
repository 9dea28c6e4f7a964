"""Building a model that a package registered under `calib.models`."""

import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from calib.core.data import Data
from calib.core.errors import InputError
from calib.core.prediction import ForwardModel
from calib.runtime.plugins import load_plugin


def option_files(options: Mapping[str, Any], folder: Path) -> dict[str, Path]:
    """The options that name a file in the study's folder."""
    return {
        key: folder / text
        for key, text in options.items()
        if isinstance(text, str) and (folder / text).is_file()
    }


def plugin_model(
    kind: str, options: Mapping[str, Any], folder: Path, data: Data | None = None
) -> ForwardModel | None:
    """None if the model is built on data, and there are none."""
    factory, options = (
        load_plugin("models", kind),
        {**options, **{key: str(path) for key, path in option_files(options, folder).items()}},
    )
    if "data" in inspect.signature(factory).parameters:
        if data is None:
            return None
        options["data"] = data
    try:
        inspect.signature(factory).bind(**options)
    except TypeError as error:
        raise InputError(f"the options do not suit the model {kind!r}: {error}") from error
    model: ForwardModel = factory(**options)
    return model
