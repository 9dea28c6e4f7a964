"""Would more simulation help, and where: more points, or more events a point?"""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Literal

import numpy as np

from calib.core.checks import Check, Finding
from calib.core.posterior import Posterior
from calib.fitting.calibration import Calibration
from calib.planning.forecast import Forecast, VarianceForecast
from calib.planning.next_runs import Allowed, Suggestion, propose

_MOST_ADDED = 200
_NEGLIGIBLE, _DOMINANT = 0.95, 1 / 3
"""The posterior's width with an exact model, over the present one, at which the emulator's error is
negligible and at which it dominates."""
_ALIKE = 0.75
_LOCAL = 0.6
_BY_POINTS = "points from `calib suggest`, and run them with `calib simulate --add`."
_BY_EVENTS = "Raise `events` in the campaign file, and run `calib simulate` again."
_VERDICTS = {
    "points": ("More points would help most.", f"Get {_BY_POINTS}"),
    "events": ("More events a point would help most.", _BY_EVENTS),
    "either": ("More points and more events a point would help alike.", f"{_BY_EVENTS} Or get {_BY_POINTS}"),
}


@dataclass(frozen=True, eq=False)
class Advice(Finding):
    """Two ways to spend the same simulation time: more points, or more events in every run."""

    experiment: str
    observable_ratios: Mapping[str, float]
    suggestion: Suggestion
    with_events: Forecast
    exact: Forecast
    noise_is_known: bool
    """Whether errors or replicates say how much the runs scatter."""

    @property
    def events(self) -> float:
        """The factor on every run's events that costs as much as the added points."""
        return 1 + len(self.suggestion) / len(self.suggestion.runs)

    @property
    def parameter(self) -> str:
        """The parameter that the emulator's error widens most."""
        return min(self.exact.widths, key=self.exact.widths.__getitem__)

    @property
    def widths_tell(self) -> bool:
        """Whether widths can be forecast.

        An emulator without skill, or a posterior with mirrored modes, has no slope for that.
        """
        ratio = self.suggestion.now.error_ratio
        return ratio < 1 or 1 - self.exact.widths[self.parameter] > (1 - 1 / math.hypot(1, ratio)) / 3

    def _left(self, forecast: Forecast) -> float:
        """The worst parameter's width over its present one, or else the same for the error on the observables."""
        if self.widths_tell:
            return forecast.widths[self.parameter]
        return math.hypot(1, forecast.error_ratio) / math.hypot(1, self.suggestion.now.error_ratio)

    @property
    def best(self) -> Literal["nothing", "points", "events", "either"]:
        if self._left(self.exact) > _NEGLIGIBLE:
            return "nothing"
        points, events = (1 - self._left(forecast) for forecast in (self.suggestion.after, self.with_events))
        return "points" if events < _ALIKE * points else "events" if points < _ALIKE * events else "either"

    @property
    def region(self) -> dict[str, tuple[float, float]]:
        """The central 80% of the suggested points, in the inputs where that is a small part of the design."""
        points, runs = self.suggestion.points, self.suggestion.runs.points
        ends = {name: np.quantile(values, [0.1, 0.9]) for name, values in points.items() if np.ptp(values)}
        shares = {name: np.ptp(ends[name]) / np.ptp(runs[name]) for name in ends}
        local = sorted((name for name in ends if shares[name] < _LOCAL), key=shares.__getitem__)
        return {name: (float(ends[name][0]), float(ends[name][1])) for name in local}

    def summary(self) -> dict[str, Any]:
        return {
            "best": self.best,
            "error_ratio": self.suggestion.now.error_ratio,
            "points": {"added": len(self.suggestion), **asdict(self.suggestion.after)},
            "events": {"factor": self.events, **asdict(self.with_events)},
            "exact": asdict(self.exact),
        }

    @property
    def check(self) -> Check:
        exact, points, events = (
            f"{max(0, 1 - self._left(forecast)):.0%}"
            for forecast in (self.exact, self.suggestion.after, self.with_events)
        )
        error = f"Where the posterior lives, the emulator's error is {self.suggestion.now.error_ratio:.2g} times the data's"
        if self.best == "nothing":
            gain = f"even an exact model would narrow no interval by more than {'1%' if exact == '0%' else exact}"
            return Check(
                "more_simulation", "pass", f"More simulation would gain little. {error}, and {gain}."
            )
        verdict, remedy = _VERDICTS[self.best]
        what = f"the interval of {self.parameter}" if self.widths_tell else "their joint error"
        ranges = [f"{name} {low:.3g} to {high:.3g}" for name, (low, high) in self.region.items()]
        where = f"mostly at {', '.join(ranges[:3])}" if ranges else "spread over the design"
        message = (
            f"{verdict} {error}, and an exact model would shrink {what} by {exact}. "
            f"With {len(self.suggestion)} more points ({where}) it would shrink by about {points}, "
            f"and with {self.events:.3g} times the events, at the same cost, by {events}."
        )
        return Check(
            "more_simulation", "warn" if self._left(self.exact) < _DOMINANT else "pass", message, remedy
        )


def more_simulation(calibration: Calibration, posterior: Posterior, *, seed: int) -> list[Advice]:
    """Forecast what more points, or more events in every run, would gain.

    Args:
        calibration, posterior: The problem, from `Study.calibration`, and its posterior.
        seed: Fixes the candidate points.

    Returns:
        One piece of advice for each emulator that is fitted to data, and has room for new points.
    """
    rng, advice = np.random.default_rng(seed), []
    for term in calibration.surrogates:
        forecast = VarianceForecast.of(term, calibration.parameters, posterior, rng)
        runs = len(forecast.emulator.runs)
        if (suggestion := propose(forecast, min(runs, _MOST_ADDED), Allowed(), rng)) is None:
            continue
        with_events = forecast.with_events(1 + len(suggestion) / runs)
        known = bool(np.isfinite(forecast.emulator.table.stated).any())
        advice.append(
            Advice(term.name, forecast.observable_ratios, suggestion, with_events, forecast.exact, known)
        )
    return advice
