"""An outside result as a study declares it, and how it becomes a likelihood."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace

import numpy as np

from calib.core.checks import Check
from calib.core.errors import InputError, did_you_mean, listing, located
from calib.core.files import content_hash
from calib.core.posterior import Quantity
from calib.core.prediction import ForwardModel
from calib.core.priors import Prior
from calib.core.settings import Settings, parse
from calib.formats.samples.reader import (
    PublishedSamples,
    SampleSource,
    SampleTable,
    WeightedRows,
    open_samples,
)
from calib.inference.densities.chaining import chain, tabulated
from calib.inference.densities.external import ExternalLikelihood
from calib.inference.densities.their_likelihood import TheirLikelihood

_MOSTLY_SEEN = 0.25


class Along(Settings):
    """The samples' columns `x` and `y` are of one point on the study's `curve`, such as a star's mass and radius."""

    curve: str
    x: str
    y: str


@dataclass(frozen=True, eq=False)
class External:
    """Posterior samples of parameters, of derived quantities or of a point on a curve, as a data set.

    Their density, with their prior divided out and normalised, is the likelihood.

    Args:
        samples: A file, a DataFrame, or a mapping from names to columns; or a list of them, one for each chain.
        columns: The column of each of the study's names that the table calls otherwise. Or a list, which names the
            columns of a file that has no header.
        weights, log_weights, skip: As for `PublishedSamples`.
        name: Names it in messages and figures.
        their_prior: The prior that its authors had, for any quantity. It is taken as flat in the others.
        along: An `Along`, or a mapping with its keys. The point's x is integrated out, and is uniform where the
            curve has a value.
    """

    samples: SampleSource
    columns: Mapping[str, str] | Sequence[str] | None = None
    weights: str | None = None
    name: str = ""
    _: KW_ONLY
    log_weights: str | None = None
    skip: float | None = None
    their_prior: Mapping[str, Prior] = field(default_factory=dict)
    along: Along | Mapping[str, str] | None = None

    @property
    def place(self) -> str:
        return f"external.{self.name}" if self.name else "external"

    @property
    def point(self) -> Along | None:
        """`along`, checked."""
        return (
            parse(Along, dict(self.along), place="along") if isinstance(self.along, Mapping) else self.along
        )

    def likelihood(
        self, parameter_names: Sequence[str], derived: ForwardModel | None = None
    ) -> ExternalLikelihood:
        """Read the samples, and fit their density.

        Args:
            parameter_names: The study's parameters.
            derived: The model of its derived quantities, if it has any.

        Returns:
            The likelihood of the columns that match a parameter or a derived quantity, or else of those of `along`.
            Its `notices` name the rest.
        """
        header = None if isinstance(self.columns, Mapping) else self.columns
        with located(None, self.place):
            table = open_samples(
                PublishedSamples(
                    self.samples,
                    weights=self.weights,
                    log_weights=self.log_weights,
                    skip=self.skip,
                    columns=header,
                )
            )
            matched = self._matched(table, (*parameter_names, *(derived.observables if derived else ())))
            rows = table.rows(list(matched.values()))
            priors = self._priors(matched, rows)
            bounds = {matched[name]: Quantity("", "", *prior.bounds) for name, prior in priors.items()}
            posterior = replace(tabulated(rows), quantities=bounds)
            density = chain(posterior, matched)
        notices = [replace(notice, message=f"{self.place}: {notice.message}") for notice in density.notices]
        if rows.unused:
            message = (
                f"{self.place} uses {listing(matched)}, and ignores the columns {listing(rows.unused, 12)}."
            )
            remedy = (
                "If one of them is meant, match it with `columns`, or name it as `weights` or `log_weights`."
            )
            notices.append(Check("inputs", "warn", message, remedy))
        theirs = TheirLikelihood(density, posterior.draws, min(posterior.diagnostics.ess.values()), priors)
        if theirs.extrapolated > _MOSTLY_SEEN:
            message = (
                f"{self.place}: without their prior, {theirs.extrapolated:.0%} of the result lies beyond its samples, "
                "so its pull, its contours and the evidence are rough."
            )
            notices.append(
                Check(
                    "inputs", "warn", message, "Check `their_prior`, or ask the authors for their likelihood."
                )
            )
        return ExternalLikelihood(
            theirs,
            derived if matched.keys() - set(parameter_names) and not self.along else None,
            content_hash(matched, posterior.draws, *map(repr, sorted(priors.items()))),
            (*rows.notices, *notices),
            self.name,
        )

    def _matched(self, table: SampleTable, known: Sequence[str]) -> dict[str, str]:
        """The column of each quantity."""
        given = self.columns if isinstance(self.columns, Mapping) else {}
        if point := self.point:
            if given or point.x == point.y:
                remedy = "Name two different columns as its x and y, and match none with `columns`."
                raise InputError("takes only the columns x and y", place="along", remedy=remedy)
            return {point.x: point.x, point.y: point.y}
        for name in given:
            if name not in known:
                cause = f"`columns` names {name!r}, which is neither a parameter nor a derived quantity"
                raise InputError(cause, remedy=did_you_mean(name, known))
        taken = (*given.values(), self.weights, self.log_weights)
        if matched := {name: name for name in known if name in table.names and name not in taken} | dict(
            given
        ):
            return matched
        raise InputError(
            f"none of its columns ({listing(table.names)}) is a parameter or a derived quantity",
            file=table.source,
            remedy=f'Match them with columns = {{ NAME = "column" }}, or use `along`. The names are: {listing(known, 12)}.',
        )

    def _priors(self, matched: Mapping[str, str], rows: WeightedRows) -> dict[str, Prior]:
        """`their_prior`, by the study's names. It may be given by the columns'."""
        names, priors = (
            {column: name for name, column in matched.items()} | {name: name for name in matched},
            {},
        )
        for key, prior in self.their_prior.items():
            place = f"their_prior.{key}"
            if key not in names:
                cause = "is none of the quantities that the study takes from these samples"
                raise InputError(cause, place=place, remedy=did_you_mean(key, matched))
            if not isinstance(prior, Prior):
                remedy = "Give a formula, such as a normal prior with its mean and sd."
                raise InputError("is not a prior that can be divided out", place=place, remedy=remedy)
            if names[key] in priors:
                raise InputError(
                    "is given twice, by its name and by its column", place=place, remedy="Keep one."
                )
            values = rows.draws[rows.shares > 0, rows.names.index(matched[names[key]])]
            if not np.isfinite(prior.log_density(values)).all():
                cause = (
                    f"forbids some of the samples, which run from {values.min():.4g} to {values.max():.4g}"
                )
                raise InputError(cause, place=place, remedy="Check its bounds and its unit.")
            priors[names[key]] = prior
        return priors
