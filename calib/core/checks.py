"""The verdict of one check."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, TypeAlias

Status: TypeAlias = Literal["pass", "warn", "fail"]
SEVERITY: dict[Status, int] = {"pass": 0, "warn": 1, "fail": 2}


@dataclass(frozen=True)
class Check:
    """Fail: the numbers cannot be trusted. Warn: they stand, with something to know."""

    name: str
    status: Status
    message: str
    remedy: str = ""


def worst(statuses: Iterable[Status]) -> Status:
    return max(statuses, key=SEVERITY.__getitem__, default="pass")


def merged(checks: Iterable[tuple[str, Check]]) -> list[Check]:
    """One verdict for each name, from checks labelled with the part of the study that they concern."""
    by_name: dict[str, list[tuple[str, Check]]] = {}
    for label, check in checks:
        by_name.setdefault(check.name, []).append((label, check))
    return [
        Check(
            name,
            worst(check.status for _, check in parts),
            " ".join(f"[{label}] {check.message}" if label else check.message for label, check in parts),
            " ".join(dict.fromkeys(check.remedy for _, check in parts if check.status != "pass")),
        )
        for name, parts in by_name.items()
    ]
