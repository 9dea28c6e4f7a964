"""A fitted emulator: the forward model that is fitted to a table of runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property

import numpy as np
from threadpoolctl import threadpool_limits

from calib.core.arrays import Array, Indices, Points, as_points, positions
from calib.core.errors import InputError, listing
from calib.core.files import content_hash
from calib.core.prediction import Cotangent, Prediction, Pullback
from calib.core.runs import RunTable
from calib.emulation.cheap import CheapModel, thinned_alike
from calib.emulation.covariance import LowRankForm, ScaledForm, covariance_form
from calib.emulation.design import UnitCube
from calib.emulation.features import Features
from calib.emulation.gp.processes import Evaluation
from calib.emulation.records import record_hash
from calib.emulation.scores import HeldOut
from calib.emulation.selection.blend import Blend, by_loss
from calib.emulation.selection.choice import Choice, explain, weigh_cheap_runs
from calib.emulation.selection.search import ModelSearch, assign_folds, fit_candidate
from calib.emulation.settings import EmulatorSettings
from calib.emulation.surrogate import Surrogate
from calib.emulation.table import ScreenedRuns, examine
from calib.emulation.uncertainty import Pair, StatedNoise
from calib.runtime.parallel import Workers

_BATCH = 256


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
    alternative: Blend | None
    cheap: "Emulator | None" = None
    features: Features | None = None

    @classmethod
    def chosen(
        cls,
        runs: RunTable,
        settings: EmulatorSettings,
        seed: int,
        workers: Workers | None,
        cheap: "Emulator | None",
    ) -> "Emulator":
        # Try the candidates by cross-validation, and blend the best.
        """Choose and fit an emulator: the work of `fit_emulator`, once that has checked its input.

        Args:
            runs: The training runs.
            settings: What is not left to cross-validation.
            seed: Deals the runs into folds, and seeds the networks.
            workers: Where to fit.
            cheap: The emulator of a cheaper simulator's runs, if there are any.

        Returns:
            The fitted emulator.
        """
        with threadpool_limits(1):
            table, cube = examine(runs, settings), UnitCube.around(runs)
            features = Features.of(settings.features, runs, cube) if settings.features else None
            search = ModelSearch(
                table, cube, settings, seed, workers, CheapModel(cheap, runs, cube) if cheap else None, features
            )
            trials, dropped = search.run()
            account = None
            if cheap:
                linked, also_dropped = search.run(linked=True)
                account = weigh_cheap_runs(search, trials, linked)
                if account.used:
                    trials, dropped = trials + linked, dropped + also_dropped
            trials.sort(key=by_loss)
            blend, weights = search.cross_validation.blend(trials, search.guide(trials), cache(search.fit_whole))
            scores, gains = zip(*map(search.cross_validation.scores, trials), strict=True)
            alternative = None
            choice = replace(explain(search, trials, scores, weights, dropped), cheap=account)
            return cls(table, settings, seed, cube, choice, blend, alternative, cheap, features)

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
        return content_hash(self.runs.fingerprint, record_hash(replace(self.blend, held_out=None)), *cheap)

    @cached_property
    def cheap_model(self) -> CheapModel | None:
        return CheapModel(self.cheap, self.runs, self.cube) if self.cheap else None

    def evaluate(self, unit: Array, gradients: bool) -> Evaluation:
        """Predict at one batch of points of the unit cube.

        Args:
            unit: The points, shaped (points, inputs).
            gradients: Whether derivatives will be asked for.

        Returns:
            The mean and the variance, each (points, observables), and the function that takes derivatives by them
            to derivatives by `unit`.
        """
        cheap = self.cheap_model.evaluate(unit, gradients) if self.cheap_model and self.blend.linked else None
        inputs, back = self.features.extend(unit, gradients) if self.features else (unit, lambda by: by)
        mean, variance, blend_back = self.blend.evaluate(inputs, gradients, cheap)
        return mean, variance, lambda *by: back(blend_back(*by))

    def moments(self, unit: Array) -> Pair:
        """Predict at any number of points of the unit cube, batch by batch.

        Args:
            unit: The points, shaped (points, inputs).

        Returns:
            The mean and the variance, each (points, observables).
        """
        pieces = [
            self.evaluate(batch, False)[:2] for batch in np.split(unit, range(_BATCH, len(unit), _BATCH))
        ]
        mean, variance = (np.concatenate(parts) for parts in zip(*pieces, strict=True))
        return mean, variance

    def predict(self, points: Points) -> Prediction:
        mean, variance = self.moments(self._unit(points))
        return Prediction(self.observables, mean, self._form.covariance(variance))

    def predict_with_pullback(self, points: Points) -> tuple[Prediction, Pullback]:
        """Predict, and keep what the gradient needs.

        Args:
            points: The values of each parameter.

        Returns:
            The prediction, and the function that takes derivatives by its parts to derivatives by the parameters.
        """
        mean, variance, back = self.evaluate(self._unit(points), True)
        covariance = self._form.covariance(variance)

        def pullback(by: Cotangent) -> Mapping[str, Array]:
            gradient = back(by.mean, self._form.pull_back(covariance, by)) / self.cube.width
            fixed = {name: np.zeros(len(mean)) for name in self.constant_parameters}
            return as_points(gradient, self.cube.names) | fixed

        return Prediction(self.observables, mean, covariance), pullback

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
        search = ModelSearch(self.table, self.cube, self.settings, self.seed, Workers(1), self.cheap_model)
        with threadpool_limits(1):
            trials = [search.trial(member.candidate) for member in self.blend.members]
            held_out = search.cross_validation.blend(trials, trials[0])[0].held_out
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
        columns, cheap = positions(observables, self.observables), self.cheap
        if cheap and (shared := [name for name in observables if name in cheap.observables]):
            cheap = cheap.select(shared)
        return replace(
            self,
            table=self.table.select(tuple(observables), columns),
            blend=self.blend.select(columns),
            alternative=None if self.alternative is None else self.alternative.select(columns),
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
        with threadpool_limits(1):
            table = examine(runs.select(self.observables), self.settings)
            cheap = self._cheap_for(runs) if self.blend.linked else None
            model = CheapModel(cheap, table.runs, self.cube) if cheap else None
            search = ModelSearch(table, self.cube, self.settings, self.seed, workers or Workers(1), model)
            members = tuple(
                fit_candidate(member.candidate, member, search.workers, search.whole).member
                for member in self.blend.members
            )
        blend = replace(self.blend, members=members, held_out=None)
        return replace(self, table=table, blend=blend, alternative=None, cheap=cheap or self.cheap)

    def _cheap_for(self, runs: RunTable) -> "Emulator | None":
        return thinned_alike(self.cheap, self.runs, runs) if self.cheap else None

    def fit_afresh(self, runs: RunTable) -> "Emulator":
        return self.chosen(runs, self.settings, self.seed, Workers(1), self._cheap_for(runs))

    def runner_up(self) -> "Emulator | None":
        """The best candidate other than the one that weighs most.

        Returns:
            An emulator of that candidate alone, or None if no other was tried.
        """
        if self.alternative is None:
            return None
        summary = f"The emulator is the runner-up: {self.alternative.members[0].candidate.name}."
        return replace(
            self, blend=self.alternative, alternative=None, choice=replace(self.choice, summary=summary)
        )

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
    def _form(self) -> ScaledForm | LowRankForm:
        return covariance_form(self.blend.correlation, self.moments, len(self.cube.names))
