"""Applying a variant's overrides to a study file."""

from collections.abc import Mapping
from typing import Any

from calib.core.errors import InputError, did_you_mean
from calib.study.file.schema import MODEL_SOURCES

_REPLACED_WHOLE = ("parameters", "constraints")
"""Tables whose entries would make no sense if half of one were kept."""


def with_variant(content: Mapping[str, Any], variant: str) -> dict[str, Any]:
    base = {key: value for key, value in content.items() if key != "variants"}
    if not variant:
        return base
    variants = content.get("variants", {})
    if variant not in variants:
        raise InputError(
            f"there is no variant {variant!r}", remedy=did_you_mean(variant, variants) or "It defines none."
        )
    return _merged(base, variants[variant], "")


def _merged(base: Mapping[str, Any], overrides: Mapping[str, Any], table: str) -> dict[str, Any]:
    merged = dict(base)
    if table == "model" and any(key in overrides and key not in base for key in MODEL_SOURCES):
        stale = {*MODEL_SOURCES, "options", "observables", "cheap_runs", "cheap_parameters", "emulate"}
        if "function" in overrides or "kind" in overrides:
            stale.add("test_runs")
        merged = {key: value for key, value in base.items() if key not in stale}
    if "runs" in base.get("model", {}) and any(
        key in overrides.get("model", {}) for key in MODEL_SOURCES[1:]
    ):
        settings = merged.pop("emulator", {})
        # A stored emulator still needs its features.
        if "features" in settings and "emulator" in overrides["model"]:
            merged["emulator"] = {"features": settings["features"]}
    for key, value in overrides.items():
        nested = (
            isinstance(value, dict) and isinstance(merged.get(key), dict) and table not in _REPLACED_WHOLE
        )
        merged[key] = _merged(merged[key], value, key) if nested else value
    return merged
