"""Validated settings: the base of every table in a study or campaign file."""

import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from calib.core.errors import InputError, did_you_mean, raise_together

Model = TypeVar("Model", bound=BaseModel)


class Settings(BaseModel):
    """A frozen table of settings, strict about unknown keys: a misspelt key must never be ignored."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        if isinstance(given, Mapping) and cls.model_config["extra"] == "forbid":
            known = [field.alias or name for name, field in cls.model_fields.items()]
            if unknown := [key for key in given if key not in known]:
                raise ValueError(
                    " ".join(f"unknown key {key!r}. {did_you_mean(key, known)}" for key in unknown)
                )
        return given


def parse(schema: type[Model], given: object, file: str | Path | None = None, place: str = "") -> Model:
    """Validate `given`, reporting each fault with its file and dotted key."""
    try:
        return schema.model_validate(given)
    except ValidationError as error:
        raise_together(list(_problems(error, file, place)))
        raise


def _problems(error: ValidationError, file: str | Path | None, place: str) -> Iterator[InputError]:
    for fault in error.errors():
        key = ".".join(str(part) for part in (place, *fault["loc"]) if part != "")
        if fault["type"] == "missing":
            cause = "this key is required"
        elif fault["type"] == "value_error":
            cause = fault["msg"].removeprefix("Value error, ")
        else:
            cause = f"{fault['msg'][0].lower()}{fault['msg'][1:]}, not {fault['input']!r:.60}"
        yield InputError(cause, file=file, place=key)


def read_toml(path: str | Path) -> dict[str, Any]:
    try:
        return tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}", file=path, remedy="Check the path.") from error
    except UnicodeDecodeError as error:
        raise InputError("is not UTF-8 text", file=path, remedy="Save it as UTF-8.") from error
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(
            f"is not valid TOML: {error}",
            file=path,
            remedy="Text needs straight quotes, numbers a decimal point, and paths forward slashes.",
        ) from error
