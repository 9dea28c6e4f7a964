"""A fitted emulator: the forward model that is fitted to a table of runs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any
from weakref import WeakValueDictionary, ref

import numpy as np

from calib.core.arrays import Array, Indices, Points, as_points, positions
from calib.core.errors import InputError, listing
from calib.core.files import content_hash
from calib.core.prediction import Cotangent, Prediction, Pullback
from calib.core.runs import RunTable
from calib.emulation.cheap import CheapModel, ParameterMap
from calib.emulation.covariance import Form, covariance_form
from calib.emulation.design import UnitCube
from calib.emulation.doubt import Doubt
from calib.emulation.features import Features
from calib.emulation.gp.processes import Evaluation
from calib.emulation.records import record_hash
from calib.emulation.scores import HeldOut
from calib.emulation.selection.blend import Blend, Rival
from calib.emulation.selection.choice import Choice, choose
from calib.emulation.selection.member_fit import no_gradient
from calib.emulation.selection.members import Member
from calib.emulation.selection.plugin import PluginMember
from calib.emulation.selection.search import ModelSearch, assign_folds, fit_candidate
from calib.emulation.settings import EmulatorSettings
from calib.emulation.surrogate import Surrogate
from calib.emulation.table import ScreenedRuns, examine
from calib.emulation.uncertainty import Pair, StatedNoise
from calib.runtime.parallel import Workers, one_thread

_BATCH, _PROBES = 256, 1024
_REMEMBERED_NUMBERS, _FEWEST_REMEMBERED = 2_000_000, 100
_recent: dict[tuple[ref["Emulator"], bytes], list[Pair]] = {}
"""The last large batches that were predicted. All checks ask for the same draws, and all refits for the same survey."""
_selections = WeakValueDictionary[tuple[ref["Emulator"], tuple[str, ...]], "Emulator"]()
"""Those still in use. Asking again gives the same one, with its recent batches."""


@dataclass(frozen=True, eq=False)
class Emulator(Surrogate):
    """What was fitted to a run table, as `fit_emulator` and `load_emulator` return them."""

    # A bare field() keeps the base class's properties from counting as defaults.
    table: ScreenedRuns = field()
    settings: EmulatorSettings
    seed: int
    cube: UnitCube = field()
    choice: Choice = field()
    blend: Blend
    rivals: tuple[Rival, ...]
    """The runner-up, and then the best candidate of each other kind."""
    cheap: "Emulator | None" = None
    cheap_map: ParameterMap = ()
    features: Features | None = None

    @classmethod
    def chosen(
        cls,
        runs: RunTable,
        settings: EmulatorSettings,
        seed: int,
        workers: Workers | None,
        cheap: "Emulator | None",
        cheap_map: ParameterMap = (),
    ) -> "Emulator":
        """Choose and fit an emulator: the work of `fit_emulator`, once that has checked its input.

        Args:
            runs: The training runs.
            settings: What is not left to cross-validation.
            seed: Deals the runs into folds, and seeds the networks.
            workers: Where to fit.
            cheap: The emulator of a cheaper simulator's runs, if there are any.
            cheap_map: The values of the parameters that only those runs have.

        Returns:
            The fitted emulator.
        """
        with one_thread():
            table, cube, model = examine(runs, settings), UnitCube.around(runs), None
            features = Features.of(settings.features, runs, cube) if settings.features else None
            if cheap:
                sample = table.sample(cube, table.used, False)
                model = CheapModel(cheap, runs, cube, cheap_map).with_ranges_mapped(sample)
            blend, rivals, choice = choose(ModelSearch(table, cube, settings, seed, workers, model, features))
        return cls(
            table,
            settings,
            seed,
            cube,
            choice,
            blend,
            rivals,
            cheap,
            model.mapping if model else (),
            features,
        )

    @property
    def runs(self) -> RunTable:
        return self.table.runs

    @property
    def noise_inflation(self) -> Array:
        return np.asarray(np.maximum(self.blend.gains[1], 1))

    @cached_property
    def correlations(self) -> tuple[Array, Array]:
        return self.blend.correlation, self.blend.noise_correlation

    @property
    def folds(self) -> Indices:
        return assign_folds(self.table, self.settings.folds, self.seed)

    @cached_property
    def fingerprint(self) -> str:
        cheap = [self.cheap.fingerprint] if self.cheap and self.blend.linked else []
        further = filter(
            None, (self.blend.linked and self.cheap_map, self._features and self._features.fingerprint)
        )
        return content_hash(
            self.runs.fingerprint, record_hash(replace(self.blend, held_out=None)), *cheap, *further
        )

    @cached_property
    def cheap_model(self) -> CheapModel | None:
        return CheapModel(self.cheap, self.runs, self.cube, self.cheap_map) if self.cheap else None

    @cached_property
    def _features(self) -> Features | None:
        """The features, if a member takes them."""
        members = [member for blend in self._blends for member in blend.members]
        taken = any(getattr(member.candidate, "inputs", None) in ("features", "both") for member in members)
        return self.features if taken else None

    def inputs(self, unit: Array) -> Array:
        """Append the features that members take to points of the unit cube.

        Args:
            unit: The points, shaped (points, parameters).

        Returns:
            The members' inputs.
        """
        return self._features.extend(unit)[0] if self._features else unit

    def with_features(self, function: Callable[..., Any]) -> "Emulator":
        """Give a stored emulator the function of its features back.

        Args:
            function: It must give the values that the emulator was fitted with.

        Returns:
            The emulator, ready to predict.
        """
        if not self.features:
            raise InputError(
                "the emulator was fitted without features", remedy="Leave them out, or fit it again."
            )
        return replace(
            self,
            settings=self.settings.model_copy(update={"features": function}),
            features=self.features.with_function(function),
            cheap=self.cheap.with_features(function) if self.cheap and self.cheap.features else self.cheap,
        )

    def _search(self, workers: Workers | None = None) -> ModelSearch:
        return ModelSearch(
            self.table,
            self.cube,
            self.settings,
            self.seed,
            workers or Workers(1),
            self.cheap_model,
            self._features,
        )

    def evaluate(self, unit: Array, gradients: bool) -> Evaluation:
        """Predict at one batch of points of the unit cube, without the doubt about cheap runs.

        Args:
            unit: The points, shaped (points, inputs).
            gradients: Whether derivatives will be asked for.

        Returns:
            The mean and the variance, each (points, observables), and the function that takes derivatives by them
            to derivatives by `unit`.
        """
        return self._evaluate(unit, gradients, (self.blend,))[0]

    def _evaluate(
        self,
        unit: Array,
        gradients: bool,
        blends: Sequence[Blend],
        strict: bool = False,
        unseen: bool = False,
    ) -> list[Evaluation]:
        """`strict` refuses a point without a feature. An `unseen` point is predicted without cheap runs at it."""
        inputs, back = (
            self._features.extend(unit, gradients, strict) if self._features else (unit, lambda by: by)
        )
        cheap = None
        if (model := self.cheap_model) and self.blend.linked:
            cheap = (*model.held_out(unit), no_gradient) if unseen else model.evaluate(inputs, gradients)

        def of(blend: Blend) -> Evaluation:
            mean, variance, blend_back = blend.evaluate(inputs, gradients, cheap)
            return mean, variance, lambda *by: back(blend_back(*by))

        return list(map(of, blends))

    def moments(self, unit: Array) -> Pair:
        """Predict at any number of points of the unit cube, batch by batch.

        Args:
            unit: The points, shaped (points, inputs).

        Returns:
            The mean and the variance, each (points, observables).
        """
        return self._moments(unit, (self.blend,))[0]

    def _moments(self, unit: Array, blends: Sequence[Blend], **how: bool) -> list[Pair]:
        return _in_batches(lambda batch: [e[:2] for e in self._evaluate(batch, False, blends, **how)], unit)

    def _remembered(self, batch: Array) -> list[Pair]:
        # By whole batches, since rounding depends on a point's company.
        key = ref(self), batch.tobytes()
        moments = _recent[key] = _recent.pop(key, []) or self._moments(batch, self._blends, strict=True)
        most = 1 + _REMEMBERED_NUMBERS // (_BATCH * (batch.shape[1] + len(self.observables)))
        for old in list(_recent)[:-most]:
            _recent.pop(old, [])
        return moments

    @property
    def _blends(self) -> tuple[Blend, ...]:
        return (self.blend, self.blend.plain) if self.blend.plain else (self.blend,)

    def _prediction(
        self, moments: Sequence[Pair]
    ) -> tuple[Prediction, Callable[[Cotangent], Sequence[Pair]]]:
        """From the moments of `_blends`; with the way back to them."""
        if len(moments) > 1:
            covariance, back = self._doubt.covariance(*moments)
            return Prediction(self.observables, moments[0][0], covariance), back
        own = self._form.covariance(moments[0][1])
        return Prediction(self.observables, moments[0][0], own), lambda by: [
            (by.mean, self._form.pull_back(own, by))
        ]

    def predict(self, points: Points) -> Prediction:
        unit = self._unit(points)
        if len(unit) < _FEWEST_REMEMBERED:
            return self._prediction(self._moments(unit, self._blends, strict=True))[0]
        return self._prediction(_in_batches(self._remembered, unit))[0]

    def _predict_unseen(self, points: Points) -> Prediction:
        return self._prediction(self._moments(self._unit(points), self._blends, strict=True, unseen=True))[0]

    def predict_with_pullback(self, points: Points) -> tuple[Prediction, Pullback]:
        """Predict, and keep what the gradient needs.

        Args:
            points: The values of each parameter.

        Returns:
            The prediction, and the function that takes derivatives by its parts to derivatives by the parameters.
        """
        found = self._evaluate(self._unit(points), True, self._blends, strict=True)
        prediction, back = self._prediction([each[:2] for each in found])

        def pullback(by: Cotangent) -> Mapping[str, Array]:
            gradient = np.sum([each[2](*part) for each, part in zip(found, back(by), strict=True)], axis=0)
            fixed = {name: np.zeros(len(gradient)) for name in self.constant_parameters}
            return as_points(gradient / self.cube.width, self.cube.names) | fixed

        return prediction, pullback

    def run_noise(self, points: Points) -> Array:
        """How far one run would scatter about the mean.

        Args:
            points: The values of each parameter.

        Returns:
            Standard deviations, shaped (points, observables).
        """
        unit = self._unit(points)
        variance = self._stated_noise.variance(unit)
        if np.isnan(variance).any():
            variance = np.where(np.isnan(variance), self.blend.fitted_noise(self.moments(unit)[0]), variance)
        constant = np.isin(self.observables, list(self.table.constant_observables))
        return np.asarray(np.sqrt(self.blend.gains[1] * variance) * ~constant)

    def noise_of(self, runs: RunTable) -> Array:
        noise = self.run_noise(runs.points)
        if runs.errors is not None and self.settings.noise != "none":
            # Errors that the replicates showed to be understated are taken to be so here too.
            factor = self.blend.gains[1] * self.table.understatement
            noise = np.where(np.isfinite(runs.errors * factor), runs.errors * np.sqrt(factor), noise)
        return noise

    @cached_property
    def _cross_validation(self) -> HeldOut:
        if self.blend.held_out is not None:
            return self.blend.held_out
        search = self._search()
        with one_thread():
            trials = [search.trial(member.candidate) for member in self.blend.members]
            held_out = search.cross_validation.blend(trials, trials[0], cache(search.fit_whole))[0].held_out
        assert held_out is not None
        return held_out

    def select(self, observables: Sequence[str]) -> "Emulator":
        """Keep some observables, and drop the processes that only others need.

        Args:
            observables: Their names.

        Returns:
            An emulator that gives the same predictions for them.
        """
        if tuple(observables) == self.observables:
            return self
        key = ref(self), tuple(observables)
        selected = _selections[key] = _selections.get(key) or self._selected(key[1])
        return selected

    def _selected(self, observables: tuple[str, ...]) -> "Emulator":
        columns, cheap = positions(observables, self.observables), self.cheap
        mixed = any(getattr(each.candidate, "mixed", None) for each in (*self.blend.members, *self.rivals))
        if cheap and not mixed and (shared := [name for name in observables if name in cheap.observables]):
            cheap = cheap.select(shared)
        return replace(
            self,
            table=self.table.select(observables, columns),
            blend=self.blend.select(columns),
            rivals=tuple(rival.select(columns) for rival in self.rivals),
            cheap=cheap,
        )

    def refit(self, runs: RunTable, workers: Workers | None = None) -> "Emulator":
        """Fit to other runs with the same choices and calibration. Hyperparameters start from the present ones.

        Args:
            runs: The new training runs.
            workers: Where to fit.

        Returns:
            The new emulator.
        """
        positions(self.parameters, runs.parameters, "parameter")
        self._unit(runs.points)
        if varied := [name for name in UnitCube.around(runs).names if name not in self.cube.names]:
            raise InputError(
                f"{listing(varied)} did not vary in the first fit", file=runs.source, remedy="Fit anew."
            )
        with one_thread():
            table = examine(runs.select(self.observables), self.settings)
            cheap = self._cheap_for(runs) if self.blend.linked else self.cheap
            emulator = replace(self, table=table, rivals=(), cheap=cheap)
            search = emulator._search(workers)

            def fitted(member: Member | PluginMember) -> Member | PluginMember:
                folds = member.folds if isinstance(member, Member) else None
                for fold, kept in enumerate(folds or ()):
                    if self.runs.take(self.folds != fold).fingerprint == runs.fingerprint:
                        return kept
                return fit_candidate(member.candidate, member, search.workers, search.whole).member

            def refitted(blend: Blend) -> Blend:
                members, plain = tuple(map(fitted, blend.members)), blend.plain and refitted(blend.plain)
                return replace(blend, members=members, held_out=None, plain=plain)

            return replace(emulator, blend=refitted(self.blend))

    def _cheap_for(self, runs: RunTable) -> "Emulator | None":
        return self.cheap_model.thinned(self.cheap, runs) if self.cheap and self.cheap_model else None

    def fit_afresh(self, runs: RunTable) -> "Emulator":
        held = tuple(entry for entry in self.cheap_map if entry[0] not in self.parameters)
        return self.chosen(runs, self.settings, self.seed, Workers(1), self._cheap_for(runs), held)

    def runner_up(self) -> "Emulator | None":
        """The best candidate other than the one that weighs most.

        Returns:
            An emulator of that candidate alone, or None if no other was tried.
        """
        return self.of_rival(self.rivals[0]) if self.rivals else None

    def of_rival(self, rival: Rival, workers: Workers | None = None) -> "Emulator":
        """Take one of the `rivals` in place of the blend.

        Args:
            rival: A candidate that cross-validation has tried. It is fitted now, unless it is in the blend.
            workers: Where to fit.

        Returns:
            An emulator of that candidate alone.
        """
        name, members = (
            rival.candidate.name,
            [member for blend in self._blends for member in blend.members],
        )
        if not (member := next((each for each in members if each.candidate.name == name), None)):
            search = replace(
                self._search(workers), features=self.features if rival.candidate.kind[1] else None
            )
            with one_thread():
                member = fit_candidate(rival.candidate, None, search.workers, search.whole).member
        choice = replace(self.choice, summary=f"The emulator is a rival of the one that was chosen: {name}.")
        return replace(self, blend=self.blend.alone(member, rival.gains), rivals=(), choice=choice)

    def _unit(self, points: Points) -> Array:
        for name, value in self.constant_parameters.items():
            if name in points and not np.allclose(points[name], value, rtol=1e-9, atol=0):
                raise InputError(
                    f"{name} is {value:g} in every run, so the emulator cannot predict other values",
                    file=self.runs.source,
                    remedy="Fix it at that value, or add runs that vary it.",
                )
        return self.cube.scale(points)

    @cached_property
    def _stated_noise(self) -> StatedNoise:
        used = self.table.used
        return StatedNoise.fit(self.cube.scale(self.runs.points)[used], self.table.stated[used])

    @cached_property
    def _form(self) -> Form:
        return covariance_form(self.blend.correlation, self.moments, len(self.cube.names))

    @cached_property
    def _doubt(self) -> Doubt:
        probes = np.random.default_rng(0).random((_PROBES, len(self.cube.names)))
        return Doubt.of(self._form, *self._moments(probes, self._blends))


def _in_batches(moments: Callable[[Array], list[Pair]], unit: Array) -> list[Pair]:
    pieces = map(moments, np.split(unit, range(_BATCH, len(unit), _BATCH)))
    return [
        (np.vstack([mean for mean, _ in each]), np.vstack([variance for _, variance in each]))
        for each in zip(*pieces, strict=True)
    ]
