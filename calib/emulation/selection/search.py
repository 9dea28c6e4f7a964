"""Which candidates are tried, and their trial by cross-validation with everything refitted."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import TypeAlias

import numpy as np

from calib.core.arrays import Array, Indices, Mask
from calib.core.errors import InputError
from calib.emulation.cheap import CheapModel
from calib.emulation.design import UnitCube
from calib.emulation.features import Features
from calib.emulation.gp.kernels import MOST_WITH_PRODUCTS
from calib.emulation.gp.training import FEW_RUNS, Form
from calib.emulation.networks.sampling import Sampling
from calib.emulation.selection.blend import CrossValidation, Trial, by_loss
from calib.emulation.selection.member_fit import FitTask, Fitted, fit_member
from calib.emulation.selection.members import Candidate, Member
from calib.emulation.selection.plugin import PluginCandidate, PluginMember, fit_plugin
from calib.emulation.settings import BUILT_IN, EmulatorSettings
from calib.emulation.table import ScreenedRuns
from calib.runtime.forked import CAN_COPY, Copies
from calib.runtime.parallel import Workers

_Job: TypeAlias = tuple[Candidate | PluginCandidate, Member | PluginMember | None, FitTask]
_PROBES = 200
EXACT = 1e-4
"""The held-out nrmse below which no other candidate is tried."""
_TINY, _SMALL, _BRIEF = 2.5e5, 2e6, 1e7
"""The sizes, in runs squared times observables, below which a fit takes half a second, a second or two, and a few."""
_NETWORK_POINTS, _NETWORK_OUTPUTS = 150, 16
_SCREEN_STEPS, _SCREENED = 3000, 12
_GAIN_A_PROCESS = 2e-4
"""The share of the error that each process, up to 100, must remove, since one per observable slows every
prediction."""
_WORTH_A_TRIAL = 0.002
"""The share of the error that any candidate must remove in the first folds, where those hold enough runs to tell."""
_PROMISING = 0.005
"""The share of the error that one short chain of networks must remove. The full sampling improves on it."""


def assign_folds(table: ScreenedRuns, folds: int, seed: int) -> Indices:
    """Whole design points are dealt out in turn, those with usable runs first."""
    order = np.random.default_rng(seed).permutation(table.points.max() + 1)
    usable = np.isin(order, table.points[table.used])
    order = np.concatenate([order[usable], order[~usable]])
    return np.asarray(np.argsort(order)[table.points] % min(folds, usable.sum()))


def _has_networks(trial: Trial) -> bool:
    return isinstance(trial.candidate, Candidate) and bool(trial.candidate.sampling)


def fit_candidate(
    candidate: Candidate | PluginCandidate,
    start: Member | PluginMember | None,
    workers: Workers,
    task: FitTask,
) -> Fitted:
    if isinstance(candidate, Candidate):
        return fit_member(candidate, task, start if isinstance(start, Member) else None, workers)
    member = fit_plugin(candidate, task.sample)
    mean, variance, _ = member.evaluate(task.probes, False)
    return Fitted(member, mean, variance, member.noise(mean), None)


@dataclass(frozen=True, eq=False)
class ModelSearch:
    """A table divided into folds, on which candidates are tried."""

    table: ScreenedRuns
    cube: UnitCube
    settings: EmulatorSettings
    seed: int
    given_workers: Workers | None
    cheap: CheapModel | None = None
    features: Features | None = None

    @property
    def workers(self) -> Workers:
        (runs, observables), given = self.table.values.shape, self.given_workers or Workers()
        size = runs**2 * (observables + 20)
        # A plug-in's fit may need threads or a device, which no copy of a process has.
        if CAN_COPY and _TINY < size <= _BRIEF and self.settings.kind == BUILT_IN:
            return Copies(given.jobs)
        return given if size > _SMALL else Workers(1)

    @cached_property
    def cross_validation(self) -> CrossValidation:
        folds = assign_folds(self.table, self.settings.folds, self.seed)
        return CrossValidation(self.table, folds, self.cube.scale(self.table.runs.points))

    def _task(self, rows: Mask, probes: Array) -> FitTask:
        sample = self.table.sample(self.cube, rows, self.settings.noise == "fitted")
        cheap = (
            (self.cheap.predict(sample.unit)[0], self.cheap.held_out(probes), self.cheap.source)
            if self.cheap
            else None
        )
        if self.features:
            sample, probes = (
                replace(sample, unit=self.features.extend(sample.unit)[0]),
                self.features.extend(probes)[0],
            )
        return FitTask(sample, probes, cheap)

    @cached_property
    def whole(self) -> FitTask:
        unit = self.cross_validation.unit[self.table.used]
        probes = np.random.default_rng(self.seed).uniform(
            unit.min(axis=0), unit.max(axis=0), (_PROBES, unit.shape[1])
        )
        return self._task(self.table.used, probes)

    @cached_property
    def _fold_tasks(self) -> list[FitTask]:
        folds, unit = self.cross_validation.folds, self.cross_validation.unit
        return [self._task(folds != fold, unit[folds == fold]) for fold in range(folds.max() + 1)]

    def _fit(self, jobs: Sequence[_Job], description: str) -> list[Fitted]:
        return self.workers.map(
            lambda job: fit_candidate(job[0], job[1], Workers(1), job[2]), jobs, description
        )

    def _fold_jobs(self, candidate: Candidate | PluginCandidate, like: Trial | None) -> list[_Job]:
        # A fold starts only from another fit of that fold: the whole table's hyperparameters have seen its runs.
        return [
            (candidate, like.fold_members[fold] if like else None, task)
            for fold, task in enumerate(self._fold_tasks)
        ]

    def _assemble(self, fits: Sequence[Fitted]) -> Array:
        """The mean, variance and noise of every run in the first folds, and NaN for the others."""
        parts = np.full((3, *self.table.values.shape), np.nan)
        for fold, fitted in enumerate(fits):
            parts[:, self.cross_validation.folds == fold] = fitted.mean, fitted.variance, fitted.noise
        return parts

    def fit_whole(self, trial: Trial) -> Fitted:
        """The trial's candidate on all runs, which only those that are chosen need."""
        start = trial.fold_members[0] if self._points >= FEW_RUNS else None
        folds = tuple(
            each for each in trial.fold_members if isinstance(each, Member) and _has_networks(trial)
        )
        return fit_candidate(trial.candidate, start, self.workers, replace(self.whole, folds=folds))

    def trial(
        self, candidate: Candidate | PluginCandidate, like: Trial | None = None, done: Sequence[Fitted] = ()
    ) -> Trial:
        """A candidate's trial.

        Searches start from the fits of `like`; `done` holds the first folds, if fitted already.
        """
        in_folds = candidate
        if isinstance(candidate, Candidate) and (sampling := candidate.sampling):
            # Fewer and shorter chains predict almost as well, and err on the side of caution.
            shorter = replace(sampling, chains=max(1, sampling.chains // 2), steps=sampling.steps * 2 // 3)
            in_folds = replace(candidate, sampling=shorter)
        fits = self._fit(self._fold_jobs(in_folds, like)[len(done) :], f"Trying {candidate.name}")
        fits = [*done, *fits]
        mean, variance, noise = self._assemble(fits)
        return Trial(
            candidate,
            self.cross_validation.loss(mean),
            mean,
            variance,
            noise,
            tuple(fit.shapes for fit in fits),
            tuple(fit.member for fit in fits),
            fits[0].shapes is not None,
        )

    def _screened_trial(
        self, candidate: Candidate, like: Trial | None, trials: Sequence[Trial]
    ) -> Trial | None:
        """The trial, unless the first folds show that the candidate would add too little to `trials`."""
        quick, needed = candidate, _WORTH_A_TRIAL
        if candidate.basis == "observables" != self.settings.basis:
            needed = _GAIN_A_PROCESS * min(100, self.cross_validation.varied.sum())
        if candidate.sampling:
            quick = replace(candidate, sampling=replace(candidate.sampling, chains=1, steps=_SCREEN_STEPS))
            needed = _PROMISING + self.chance_gain
        varied = np.flatnonzero(self.cross_validation.varied)
        if candidate.basis == "observables" and len(varied) > 2 * _SCREENED and not candidate.linked:
            # Each observable is fitted alone, so a few show a hopeless case. Chance may halve their gain.
            some = varied[np.argsort(self.cross_validation.blended_errors(trials)[varied], kind="stable")]
            some = some[np.linspace(0, len(some) - 1, _SCREENED).round().astype(int)]
            table = self.table.select(tuple(self.table.runs.observables[column] for column in some), some)
            search, own = replace(self, table=table, cheap=None), [each.select(some) for each in trials]
            if search._screen(quick.select(some), like and like.select(some), own)[0] < needed / 2:
                return None
        gain, fits = self._screen(quick, like, trials)
        return None if gain < needed else self.trial(candidate, like, fits if quick is candidate else ())

    def _screen(
        self, candidate: Candidate, like: Trial | None, trials: Sequence[Trial]
    ) -> tuple[float, list[Fitted]]:
        """The share of the error that the candidate removes in the first folds, and its fits to them."""
        jobs = self._fold_jobs(candidate, like)[: max(2, round(0.4 * len(self._fold_tasks)))]
        fits = self._fit(jobs, f"Screening {candidate.name}")
        return self.cross_validation.gain(trials, self._assemble(fits)[0]), fits

    def run(self, linked: bool = False) -> tuple[list[Trial], list[str]]:
        """The trials, and the names of the candidates that were dropped early. `linked` ones use the cheap runs."""
        if self.settings.kind != BUILT_IN:
            settings, names = self.settings, self.table.runs.observables
            plugin = PluginCandidate(settings.kind, settings.options, self.seed, self.cube, names)
            return [self.trial(plugin)], []
        trials: list[Trial] = []
        dropped = []
        for candidate, costly in self._candidates(trials, linked):
            like = self._leader(trials) if self._points >= FEW_RUNS else None
            screened = costly or like is not None
            trial = self._screened_trial(candidate, like, trials) if screened else self.trial(candidate, like)
            if trial is None:
                dropped.append(candidate.name)
                continue
            trials.append(trial)
            # The folds' fits are large, and only those of these can be needed again.
            needed = self._leader(trials), self.guide(trials), *filter(_has_networks, trials)
            trials[:] = [
                each if each in needed else replace(each, fold_shapes=(), fold_members=each.fold_members[:1])
                for each in trials
            ]
            if trial.loss < EXACT:
                break
        return trials, dropped

    def unlinked(self, trials: Sequence[Trial]) -> Trial:
        """The trial without cheap runs that those with them are held against. Processes are the quicker."""
        plain = [trial for trial in trials if not getattr(trial.candidate, "linked", None)]
        return self._leader(plain) or min(plain, key=by_loss)

    def _leader(self, trials: Sequence[Trial]) -> Trial | None:
        """The best of the trials with processes."""
        own = [each for each in trials if isinstance(each.candidate, Candidate) and not _has_networks(each)]
        return min(own, key=by_loss, default=None)

    def guide(self, trials: Sequence[Trial]) -> Trial:
        """The best of the trials with a view of the correlations between observables, or else of all."""
        return min(trials, key=lambda trial: (not trial.has_shapes, trial.loss))

    def _candidates(self, trials: Sequence[Trial], linked: bool) -> Iterator[tuple[Candidate, bool]]:
        """The transform, the kernel and the basis in turn, each from the best of `trials`, which grows meanwhile.

        With each candidate comes whether it is costly, and so has to pass the screen.
        """
        settings, transforms = self.settings, self._transforms()
        custom = None if isinstance(settings.kernel, str) else settings.kernel
        shape = settings.kernel if custom is None and settings.kernel != "auto" else "matern52"
        form = Form(shape, {"constant": 0, "linear": 1}.get(settings.trend, 2), settings.warp)
        first = Candidate(
            "components", transforms[0], form, settings.components, custom, settings.weighted is not False
        )
        namesakes = (
            self.cheap.namesakes[self.cross_validation.varied] if self.cheap and linked else np.zeros(1)
        )
        first = replace(first, linked=linked or None, mixed=bool(np.any(namesakes < 0)) or None)
        several = self.cross_validation.varied.sum() > 1
        choices = ("parameters", "features", "both") if self.features else (None,)

        def best() -> Candidate:
            leader = self._leader(trials)
            assert leader and isinstance(leader.candidate, Candidate)
            return leader.candidate

        if settings.network:
            for inputs, each in product(choices[::-1], transforms):
                yield self._as_network(self._on(inputs, replace(first, logged=each))), bool(trials)
            return
        if settings.basis != "auto":
            first = self._in_basis(first, settings.basis)
        yield from ((self._on(inputs, first), False) for inputs in choices)
        yield from ((replace(best(), logged=each), False) for each in transforms[1:])
        if self.cheap and linked and not first.mixed and len(self.cheap.emulator.table.runs.observables) > 1:
            yield replace(best(), mixed=True), False
        if first.basis != "observables" and settings.weighted is None and several:
            yield replace(best(), weighted=False), False
        if custom is None and settings.kernel == "auto":
            yield replace(best(), form=replace(best().form, shape="rbf")), False
            if best().form.shape != "rbf":
                yield replace(best(), form=replace(best().form, shape="matern32")), False
        if settings.basis != "auto" or settings.components is not None or settings.weighted is not None:
            return
        if custom is None and several:
            yield self._in_basis(best(), "rotated"), False
        if self._tries_network:
            yield (
                self._as_network(
                    self._on(best().inputs, replace(first, logged=best().logged, mixed=best().mixed))
                ),
                True,
            )
        if self.affords_observables:
            leader = self._in_basis(best(), "observables")
            yield leader, True
            # The blend can then take each observable's own best transform.
            if self.table.values.size * len(self.table.runs) <= _SMALL:
                yield from (
                    (replace(leader, logged=each), True) for each in transforms if each is not leader.logged
                )

    @cached_property
    def _points(self) -> int:
        return len(np.unique(self.table.points[self.table.used]))

    @property
    def chance_gain(self) -> float:
        """The share of the error that one more candidate may remove by chance, where few values judge it."""
        return float(5 / (self._points * min(10, self.cross_validation.varied.sum())))

    def _on(self, inputs: str | None, candidate: Candidate) -> Candidate:
        if not (self.features and inputs):
            return candidate
        columns = self.features.columns(inputs)
        # Features add inputs, but no dimensions to the design, so the runs still settle the products.
        products = len(self.cube.names) <= MOST_WITH_PRODUCTS < len(columns) <= 2 * MOST_WITH_PRODUCTS
        return replace(
            candidate, inputs=inputs, columns=columns, form=replace(candidate.form, products=products or None)
        )

    def _in_basis(self, candidate: Candidate, basis: str) -> Candidate:
        # A rotation of k components has k^2 numbers to learn.
        rotated = int(np.clip(self._points // 10, 4, 12)) if basis == "rotated" else None
        return replace(candidate, basis=basis, components=self.settings.components or rotated)

    def _as_network(self, candidate: Candidate) -> Candidate:
        sampling = Sampling(self.seed, chains=4 if len(self.table.runs) <= 1000 else 2)
        return replace(candidate, components=self.settings.components or _NETWORK_OUTPUTS, sampling=sampling)

    @property
    def _tries_network(self) -> bool:
        """Whether networks are tried. A setting that describes the processes asks for processes."""
        settings = self.settings
        free = settings.network is None and settings.kernel == settings.trend == "auto" and settings.warp
        return free and self._points >= _NETWORK_POINTS

    @property
    def affords_observables(self) -> bool:
        """Whether one process per observable is different from components, and quick to fit and to use."""
        runs, observables = len(self.table.runs), int(self.cross_validation.varied.sum())
        most = 300 if isinstance(self.settings.kernel, str) else 12
        return 1 < observables <= most and observables * runs <= 120_000 and observables * runs**3 <= 3e11

    def _transforms(self) -> list[Mask]:
        values, transform = self.table.values, self.settings.transform
        low, high = np.nanmin(values, axis=0), np.nanmax(values, axis=0)
        positive, none = (low > 0) & self.cross_validation.varied, np.zeros(len(low), dtype=bool)
        if transform == "log" and not positive.any():
            raise InputError(
                'transform = "log" needs positive values, and every observable has one that is not',
                file=self.table.runs.source,
                remedy='Set transform = "auto".',
            )
        if transform != "auto":
            return [positive if transform == "log" else none]
        # Over a narrow range the logarithm is a straight line.
        return [none, positive] if np.any(positive & (high > 1.1 * low)) else [none]
