"""A function of one point at a time, such as a solver, called as if it took arrays."""

import inspect
import math
import secrets
import signal
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any, TypeAlias

import numpy as np

from calib.core.arrays import as_matrix
from calib.core.errors import InputError
from calib.core.files import content_hash
from calib.runtime.calls import calling
from calib.runtime.host import Crashed, Progress, in_host
from calib.runtime.parallel import WorkerLost, Workers
from calib.runtime.plugins import UserFunction, described
from calib.runtime.processes import POSIX, private_folder

FAILURES = (ValueError, ArithmeticError, RuntimeError)
"""What solvers raise when they find no solution. Any other exception is a fault in the code."""
_SECONDS_A_TASK, _SECONDS_BEFORE_WORKERS = 0.05, 2.0
_MOST_REMEMBERED = 1_000_000
_ROWS_A_REQUEST = 2000
_REPEATED, _SAME = 2, 1e-4
"""How many points are solved twice, and the relative difference that still counts as the same answer."""

Answer: TypeAlias = tuple[Any, dict[str, str]]
"""A point's result or None, and its entries for `Pointwise.failures`."""


@dataclass(eq=False)
class Pointwise:
    """A solver, called once for each point, and on all cores if it is slow.

    Args:
        function: Takes floats. Where it returns None or NaN, or raises a ValueError, ArithmeticError or RuntimeError,
            it has no result. A model or a log-likelihood then rules that point out.
    """

    function: Callable[..., Any]
    workers: Workers = field(default_factory=lambda: Workers(1), init=False)
    failures: dict[str, str] = field(default_factory=dict, init=False)
    """How it first failed in this run: by each output that was NaN, and under "" if it gave no result at all."""
    calls: int = field(default=0, init=False)
    """How many points it has solved in this run."""
    scatter: dict[str, float] = field(default_factory=dict, init=False)
    """By how much each output differed when its first points were solved again. A bare result has no name."""
    _answers: dict[bytes, Any] = field(default_factory=dict, init=False, repr=False)
    _example: Any = field(default=None, init=False, repr=False)
    _seconds: float = field(default=0.0, init=False, repr=False)
    _timed: int = field(default=0, init=False, repr=False)
    _turns: Path = field(
        default_factory=lambda: private_folder() / secrets.token_hex(8), init=False, repr=False
    )

    @property
    def __signature__(self) -> inspect.Signature:
        function = self.function
        return inspect.signature(function.resolve() if isinstance(function, UserFunction) else function)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_answers": {}}

    def begin(self, workers: Workers) -> None:
        """Start a run. The function, or what it reads, may have changed since the last."""
        self.workers, self._answers, self.failures, self.calls = workers, {}, {}, 0

    @property
    def always_failed(self) -> bool:
        return bool(self.failures) and self._example is None

    def __call__(self, *leading: Any, **keywords: Any) -> Any:
        """The stacked answers. A leading array goes whole to every point; other arguments are arrays of points."""
        shared = tuple(given for given in leading if not isinstance(given, Mapping))
        arguments = keywords | ({"": leading[0]} if leading and not shared else {})
        columns = {
            (name, key): np.ravel(values)
            for name, given in arguments.items()
            for key, values in (given.items() if isinstance(given, Mapping) else [(None, given)])
        }
        numbered = {str(index): values for index, values in enumerate(columns.values())}
        rows = as_matrix(numbered, list(numbered))
        prefix = bytes.fromhex(content_hash(list(columns), *map(np.asarray, shared)))
        keys = [prefix + row.tobytes() for row in rows]
        if len(self._answers) > _MOST_REMEMBERED:
            self._answers.clear()
        new = {key: row for key, row in zip(keys, rows.tolist(), strict=True) if key not in self._answers}
        solver = _Solver(self.function, shared, list(columns), self._turns)
        answers = self._evaluate(solver, list(new.values()))
        if self._example is None and not shared:
            self._measure_scatter(solver, list(new.values()), [answer for answer, _ in answers])
        for key, (answer, failures) in zip(new, answers, strict=True):
            self._answers[key], self.failures = answer, failures | self.failures
            self._example = self._example if answer is None else answer
        return self._stacked([self._answers[key] for key in keys])

    def _measure_scatter(self, solver: "_Solver", rows: list[list[float]], answers: list[Any]) -> None:
        solved = [index for index, answer in enumerate(answers) if answer is not None][:_REPEATED]
        for index, (again, _) in zip(
            solved, self._evaluate(solver, [rows[at] for at in solved]), strict=True
        ):
            first, second = (
                each if isinstance(each, Mapping) else {"": each} for each in (answers[index], again)
            )
            for name in first.keys() & second.keys() if again is not None else ():
                if np.any((apart := np.abs(first[name] - second[name])) > _SAME * np.abs(first[name])):
                    self.scatter[str(name)] = max(float(np.nanmax(apart)), self.scatter.get(str(name), 0))

    def _evaluate(self, solver: "_Solver", rows: list[list[float]]) -> list[Answer]:
        """The answer for each row. Timing decides only where the points run, never what they give."""
        self.calls += len(rows)
        size = max(1, int(_SECONDS_A_TASK * self._timed / self._seconds)) if self._seconds else len(rows)
        expected = self._seconds * (1 + len(rows) / max(self._timed, 1))
        if expected > _SECONDS_BEFORE_WORKERS and len(rows) > size:
            tasks = [rows[start : start + size] for start in range(0, len(rows), size)]
            done = self.workers.map(solver.answers, tasks, "Solving")
            return [result for results, _ in done for result in results]
        results, seconds = solver.answers(rows)
        self._seconds, self._timed = self._seconds + seconds, self._timed + len(rows)
        return results

    def _stacked(self, answers: list[Any]) -> Any:
        if self._example is None:
            cause = f"has no result at any of {len(answers)} points: {self.failures.get('')}"
            raise InputError(cause, file=origin_of(self.function), remedy="Correct it, or narrow the priors.")

        def stack(example: Any, values: list[Any]) -> Any:
            missing = np.full(np.shape(example), np.nan)
            return np.array([missing if value is None else value for value in values])

        if not isinstance(self._example, Mapping):
            return stack(self._example, answers)
        names = dict.fromkeys(name for answer in (self._example, *answers) for name in answer or ())
        return {
            name: stack(0.0, [answer.get(name) if answer else None for answer in answers]) for name in names
        }


@dataclass(frozen=True)
class _Solver:
    """Answers rows of arguments. A function from a file runs in a host, where it cannot end the run."""

    function: Callable[..., Any]
    shared: tuple[Any, ...]
    places: list[tuple[str, str | None]]
    turns: Path

    def answers(self, rows: list[list[float]]) -> tuple[list[Answer], float]:
        """The answer for each row, and the seconds that they took."""
        if not (POSIX and isinstance(self.function, UserFunction)):
            start = perf_counter()
            return [
                _answer(self.function, self.shared, self.places, row) for row in rows
            ], perf_counter() - start
        found: dict[int, Answer] = {}
        index, seconds = 0, 0.0
        while index < len(rows):
            last = min(index + _ROWS_A_REQUEST, len(rows))
            end = next((crashed for crashed in range(index, last) if crashed in found), last)
            try:
                answers, spent = in_host(partial(self._some, rows[index:end]), self.turns)
            except Crashed as crash:
                found[index + crash.step] = after_crash(crash)
            else:
                found.update(enumerate(answers, index))
                seconds += spent
            while index in found:
                index += 1
        return [found[index] for index in range(len(rows))], seconds

    def _some(self, rows: list[list[float]], progress: Progress) -> tuple[list[Answer], float]:
        """The first few answers, so that a crash takes little finished work with it."""
        assert isinstance(self.function, UserFunction)
        self.function.resolve()
        answers, start = list[Answer](), perf_counter()
        for step, row in enumerate(rows):
            progress.reach(step)
            answers.append(_answer(self.function, self.shared, self.places, row))
            if perf_counter() - start > _SECONDS_A_TASK:
                break
        return answers, perf_counter() - start


def after_crash(crash: Crashed) -> Answer:
    """The answer of a call that ended its host. Being killed says nothing about the point, and is raised."""
    if crash.step < 0 or -crash.status in (signal.SIGKILL, signal.SIGTERM):
        raise WorkerLost(crash.status) from crash
    return None, {"": f"it ended its process: {crash}"}


def _answer(
    function: Callable[..., Any],
    shared: tuple[Any, ...],
    places: list[tuple[str, str | None]],
    row: list[float],
) -> Answer:
    arguments: dict[str, Any] = {}
    for (name, key), value in zip(places, row, strict=True):
        if key is None:
            arguments[name] = value
        else:
            arguments.setdefault(name, {})[key] = value
    return answer_of(function, shared, arguments)


def answer_of(function: Callable[..., Any], shared: tuple[Any, ...], arguments: dict[str, Any]) -> Answer:
    """One call of a solver. Its first argument is a `shared` array, or stands in `arguments` without a name."""
    try:
        leading = [arguments.pop("")] if "" in arguments else map(np.array, shared)
        answer = call(function, *leading, **arguments)
    except FAILURES as error:
        cause = error.__cause__ if isinstance(function, UserFunction) else error
        if not isinstance(cause, FAILURES):
            raise
        return None, {"": described(cause)}
    if answer is None:
        return None, {"": "it returned None"}
    try:
        if isinstance(answer, Mapping):
            answer = {name: _number(value) for name, value in answer.items()}
            return answer, {str(name): f"its {name} is NaN" for name in answer if math.isnan(answer[name])}
        answer = np.array(answer, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"its result is not made of numbers: {error}", file=origin_of(function)) from error
    return answer, {"": "it returned NaN"} if np.isnan(answer).any() and not shared else {}


def _number(value: Any) -> float:
    return math.nan if value is None else float(value.item() if isinstance(value, np.ndarray) else value)


def call(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    """Call any of the users' functions, with the precautions that those from files take by themselves."""
    if isinstance(function, UserFunction | Pointwise):
        return function(*arguments, **keywords)
    with calling(origin_of(function)):
        return function(*arguments, **keywords)


def origin_of(function: Callable[..., Any], *, short: bool = False) -> str:
    """A function's name in messages. The `short` one, for reports, shows nobody's folders."""
    if isinstance(function, Pointwise):
        return origin_of(function.function, short=short)
    if isinstance(function, UserFunction):
        return f"{function.file.name if short else function.file}:{function.name}"
    return f"the function {getattr(function, '__name__', function)}"
