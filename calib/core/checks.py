"""What a check returns: a finding, which holds verdicts."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

Status: TypeAlias = Literal["pass", "warn", "fail"]
SEVERITY: dict[Status, int] = {"pass": 0, "warn": 1, "fail": 2}


class Finding:
    """What a check found. A subclass holds the numbers, and its verdict as the attribute `check`."""

    def verdicts(self) -> Sequence["Check"]:
        """The finding's verdicts.

        Returns:
            The rows that it adds to the table of checks.
        """
        check: Check | None = getattr(self, "check", None)
        return [check] if check else []

    def summary(self) -> Any:
        """The finding as plain data.

        Returns:
            Its entry in summary.json, or None for no entry.
        """
        return None

    def headline(self) -> str:
        """What the reader must know before any number.

        Returns:
            The text that opens the report and the terminal's output; "" for none.
        """
        return ""


@dataclass(frozen=True)
class Check(Finding):
    """One verdict, which is also the simplest finding.

    Args:
        name: Names the row in the report and in summary.json.
        status: "fail" if the numbers cannot be trusted, "warn" if they stand with something to know, or "pass".
        message: What was found.
        remedy: What to do unless it passed.
    """

    name: str
    status: Status
    message: str
    remedy: str = ""

    def verdicts(self) -> Sequence["Check"]:
        return [self]


@dataclass(frozen=True)
class ExperimentCheck(Check):
    """The verdict on one of several experiments."""

    experiment: str = ""


@dataclass(frozen=True)
class Aborted(Finding):
    """A check that raised. It fails, so that the posterior can be saved before the error goes on."""

    check: Check
    error: Exception

    @classmethod
    def of(cls, name: str, error: Exception) -> "Aborted":
        return cls(Check(name, "fail", f"The check could not be run: {error}"), error)


@dataclass(frozen=True)
class Skipped(Finding):
    """What a check returns where it does not apply, with the `reason`."""

    reason: str

    def summary(self) -> dict[str, str]:
        return {"skipped": self.reason}


@dataclass(frozen=True, eq=False)
class ByExperiment(Finding):
    """The same check on each experiment. The name is empty in a study of one."""

    parts: Mapping[str, Finding]

    def verdicts(self) -> Sequence[Check]:
        rows = [
            ExperimentCheck(check.name, check.status, f"[{name}] {check.message}", check.remedy, name)
            if name
            else check
            for name, part in self.parts.items()
            for check in part.verdicts()
        ]
        names = [row.name for row in rows]
        # The worst of a name comes last, so that a reader who keys the rows by name keeps that one.
        return sorted(rows, key=lambda row: (names.index(row.name), SEVERITY[row.status]))

    def headline(self) -> str:
        return " ".join(filter(None, (part.headline() for part in self.parts.values())))

    def summary(self) -> dict[str, Any] | None:
        entries = {name or "model": part.summary() for name, part in self.parts.items()}
        return entries if any(entries.values()) else None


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
