"""YAML and JSON as plain lists, mappings and text, safe against bombs."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from calib.core.errors import InputError
from calib.formats.tables.sources import decode, format_suffix, read_bytes, require_within

MAX_DOCUMENT_BYTES = 20 * 10**6
MAX_NODES = 10**6
MAX_DEPTH = 20


def read_document(path: Path) -> Any:
    """A YAML or JSON file, with every scalar as text: YAML's own typing reads 4e-4 as text and 010 as 8."""
    text = decode(read_bytes(path, MAX_DOCUMENT_BYTES))
    try:
        if format_suffix(path) == ".json":
            require_within(sum(map(text.count, ",[{")), MAX_NODES, "values")
            return json.loads(
                text, parse_float=str, parse_int=str, parse_constant=str, object_pairs_hook=_mapping
            )
        return _Builder(yaml.parse(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader))).document()
    except json.JSONDecodeError as error:
        raise InputError(f"is not valid JSON: {error.msg}", place=f"line {error.lineno}") from error
    except yaml.MarkedYAMLError as error:
        place = f"line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"is not valid YAML: {error.problem}", place=place) from error
    except yaml.YAMLError as error:
        raise InputError(f"is not valid YAML: {str(error).splitlines()[0]}") from error
    except RecursionError as error:
        raise InputError(f"exceeds the limit of {MAX_DEPTH} levels of nesting") from error


def _mapping(pairs: list[tuple[Any, Any]], place: str = "") -> dict[str, Any]:
    mapping = {}
    for key, value in pairs:
        if not isinstance(key, str) or key in mapping:
            raise InputError(
                f"the key {key!r:.40} is repeated" if isinstance(key, str) else "a key is not text",
                place=place,
            )
        mapping[key] = value
    merged = mapping.pop("<<", {})
    if not isinstance(merged, dict):
        raise InputError("only one mapping can be merged with <<", place=place)
    return merged | mapping


class _Builder:
    """Builds a document from the parser's events, counting an alias as the whole of what it stands for."""

    def __init__(self, events: Iterator[Any]) -> None:
        self.events, self.nodes = events, 0
        self.anchors: dict[str, tuple[Any, int]] = {}

    def document(self) -> Any:
        starts = (event for event in self.events if isinstance(event, yaml.NodeEvent))
        documents = [document for event in starts if (document := self._node(event, 0))]
        if len(documents) > 1:
            raise InputError(
                "holds several YAML documents, as a submission.yaml does",
                remedy="Name the file of one table.",
            )
        return documents[0] if documents else None

    def _node(self, event: Any, depth: int) -> Any:
        place, before = f"line {event.start_mark.line + 1}", self.nodes
        require_within(depth, MAX_DEPTH, "levels of nesting")
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise InputError(f"the alias *{event.anchor} is not defined above", place=place)
            value, size = self.anchors[str(event.anchor)]
            self._count(size)
            return value
        self._count(1)
        if isinstance(event, yaml.ScalarEvent):
            value = event.value
        else:
            value = []
            while not isinstance(inner := next(self.events), yaml.CollectionEndEvent):
                value.append(self._node(inner, depth + 1))
            if isinstance(event, yaml.MappingStartEvent):
                value = _mapping(list(zip(value[::2], value[1::2], strict=True)), place)
        if event.anchor:
            self.anchors[event.anchor] = value, self.nodes - before
        return value

    def _count(self, nodes: int) -> None:
        self.nodes += nodes
        require_within(self.nodes, MAX_NODES, "values, with aliases expanded")
