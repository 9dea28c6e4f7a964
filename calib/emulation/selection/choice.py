"""The outcome of a search, and its account: what was chosen and why, and what cheap runs bought."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from calib.core.arrays import Array
from calib.core.errors import listing
from calib.emulation.cheap import CheapModel
from calib.emulation.design import is_constant
from calib.emulation.scores import Scores
from calib.emulation.selection.blend import Blend, Rival, Trial, by_loss
from calib.emulation.selection.members import Candidate
from calib.emulation.selection.search import EXACT, ModelSearch
from calib.emulation.settings import BUILT_IN

_MOST_NAMED = 3
_WORTH_USING = 0.03
"""The share of the error that cheap runs must remove, beyond chance, since they slow every prediction."""


@dataclass(frozen=True)
class CheapRunsGain:
    """What the cheap runs bought, cross-validated on the expensive ones. The tuples run over the varying observables."""

    runs: int
    used: bool
    observables: tuple[str, ...]
    correlation: tuple[float, ...]
    """The correlation between the expensive runs and the emulated cheap simulator."""
    nrmse_without: tuple[float, ...]
    nrmse_with: tuple[float, ...]
    lacking: tuple[str, ...]
    """The observables that the cheap runs do not have."""
    mapped: tuple[str, ...] | None = None
    """In words, how each parameter is taken that is not the same in both tables."""

    @property
    def summary(self) -> str:
        before, after = np.mean(self.nrmse_without), np.mean(self.nrmse_with)
        change = f"the cross-validated nrmse from {before:.3g} to {after:.3g}"
        text = f"The {self.runs} cheap runs are not used: they would take {change}, which is no clear gain."
        if self.used:
            text = f"The {self.runs} cheap runs cut {change}, by {1 - after / before:.0%}."
        if self.lacking:
            text += f" They have no column for {listing(self.lacking)}, which can only draw on their other observables."
        return " ".join([text, *(self.mapped or ())])


@dataclass(frozen=True)
class Score:
    """A candidate's cross-validated scores, and its mean weight in the emulator."""

    name: str
    nrmse: float
    nlpd: float
    weight: float


@dataclass(frozen=True)
class Choice:
    summary: str
    candidates: tuple[Score, ...]
    cheap: CheapRunsGain | None = None


def choose(search: ModelSearch) -> tuple[Blend, tuple[Rival, ...], Choice]:
    """Try the candidates, and blend the best."""
    (trials, dropped), account, judge = search.run(), None, search.cross_validation
    if search.cheap:
        linked, also_dropped = search.run(linked=True)
        account = _weigh_cheap_runs(search, trials, linked)
        if account.used:
            trials, dropped = trials + linked, dropped + also_dropped
    trials.sort(key=by_loss)
    whole = cache(search.fit_whole)
    blend, weights = judge.blend(trials, search.guide(trials), whole)
    scores, gains = zip(*map(judge.scores, trials), strict=True)
    if blend.linked:
        plain = search.unlinked(trials)
        blend = replace(blend, plain=blend.alone(whole(plain).member, gains[trials.index(plain)]))
    first = trials[int(np.argmax(weights.sum(axis=1)))]
    rivals: dict[tuple[bool, ...], Rival] = {}
    for trial, own in zip(trials, gains, strict=True):
        if trial is not first and isinstance(trial.candidate, Candidate):
            rivals.setdefault(trial.candidate.kind, Rival(trial.candidate, own))
    return (
        blend,
        tuple(rivals.values()),
        replace(_explain(search, trials, scores, weights, dropped), cheap=account),
    )


def _weigh_cheap_runs(search: ModelSearch, plain: Sequence[Trial], linked: Sequence[Trial]) -> CheapRunsGain:
    assert search.cheap
    judge, cheap = search.cross_validation, search.cheap.emulator
    before, after = (judge.blended_errors(trials)[judge.varied] for trials in (plain, [*plain, *linked]))
    names = tuple(np.array(search.table.runs.observables, dtype=object)[judge.varied])
    emulated = search.cheap.held_out(judge.unit)[0][:, : len(judge.varied)]
    correlations = [
        _correlation(*pair)
        for pair in zip(judge.values.T[judge.varied], emulated.T[judge.varied], strict=True)
    ]
    return CheapRunsGain(
        int(cheap.table.used.sum()),
        bool(after.mean() < (1 - _WORTH_USING - search.chance_gain) * before.mean()),
        names,
        tuple(correlations),
        tuple(before.tolist()),
        tuple(after.tolist()),
        tuple(name for name in names if name not in cheap.table.runs.observables),
        tuple(_in_words(search.cheap)) or None,
    )


def _in_words(cheap: CheapModel) -> Iterator[str]:
    for name, shift, factor in cheap.mapping:
        if not factor:
            yield f"Their {name} is held at {shift:g}."
            continue
        low, high = cheap.runs.points[name].min(), cheap.runs.points[name].max()
        yield (
            f"Their range of {name} is another: {shift + factor * low:.4g} to {shift + factor * high:.4g} there "
            f"is taken to match {low:.4g} to {high:.4g} here."
        )


def _correlation(values: Array, emulated: Array) -> float:
    pair = np.array([values, emulated])[:, ~np.isnan(values)]
    return 0.0 if is_constant(pair.T).any() else float(np.corrcoef(pair)[0, 1])


def _explain(
    search: ModelSearch,
    trials: Sequence[Trial],
    scores: Sequence[Scores],
    weights: Array,
    dropped: Sequence[str],
) -> Choice:
    cross_validation, shares = (
        search.cross_validation,
        weights[:, search.cross_validation.varied].mean(axis=1),
    )
    candidates = tuple(
        Score(trial.candidate.name, own.nrmse, own.nlpd, float(share))
        for trial, own, share in zip(trials, scores, shares, strict=True)
    )
    chosen = sorted(
        (candidate for candidate in candidates if candidate.weight > 0), key=lambda tried: -tried.weight
    )
    method = f"{cross_validation.folds.max() + 1}-fold cross-validation of the training runs, refitted in each fold"
    if len(trials) == 1 and not dropped:
        why = "it is all but exact" if candidates[0].nrmse < EXACT else "the settings leave no other"
        summary = f"The emulator is: {chosen[0].name}. No other was tried, because {why}."
    else:
        parts = "; ".join(f"{candidate.weight:.0%} {candidate.name}" for candidate in chosen)
        what = f"a blend: {parts}" if len(chosen) > 1 else chosen[0].name
        count = len(trials) + len(dropped)
        summary = (
            f"The emulator is {what}. Among {count} candidates, this had the smallest error in {method}."
        )
    if dropped:
        more = f"; and {len(dropped) - _MOST_NAMED} more" * (len(dropped) > _MOST_NAMED)
        summary += f" Dropped after the first folds, for adding too little: {'; '.join(dropped[-_MOST_NAMED:])}{more}."
    summary += _of_features(trials, candidates)
    summary += " Its variance and the correlation of its errors are calibrated on held-out runs."
    return Choice(summary + _unknown_noise(search), candidates)


def _of_features(trials: Sequence[Trial], scores: Sequence[Score]) -> str:
    inputs = [getattr(trial.candidate, "inputs", None) for trial in trials]
    share = sum(
        score.weight for score, given in zip(scores, inputs, strict=True) if given in ("features", "both")
    )
    return "" if share or not any(inputs) else " The features do not help, and are not used."


def _unknown_noise(search: ModelSearch) -> str:
    unknown = np.sum(np.isnan(search.table.stated[0]) & search.cross_validation.varied)
    if not unknown or search.settings.kind != BUILT_IN:
        return ""
    fate = (
        "is taken for noise, as the study declares"
        if search.settings.noise == "fitted"
        else """counts as the emulator's error. If it is the simulator's noise, set noise = "fitted\""""
    )
    which = f"{unknown} of {len(search.table.runs.observables)} observables"
    return f" The runs give no errors or replicates for {which}, so their unexplained variation {fate}."
