"""The report's sections for a mixture study."""

from collections.abc import Iterator

import numpy as np

from calib.checks.mixture.findings import MixtureFindings
from calib.checks.mixture.sensitivity import MixtureChanges
from calib.core.marginals import Interval
from calib.core.student import correlation_of
from calib.formats.numbers import significant, span, with_errors
from calib.inference.mixture.constraints import Constraint, Gaussian, Group, walk
from calib.inference.mixture.result import MixtureResult
from calib.report.blocks import Block, Table, Text
from calib.report.parts.changes import changes_plot
from calib.report.parts.mixture_figures import predictive_plot


def changes_blocks(found: MixtureChanges) -> Iterator[Block]:
    yield Text(found.check.message)
    if found.changes:
        yield changes_plot(found.check.name, "How the result changes.", found.parameters, found.changes)


def _span(interval: Interval) -> str:
    return span(interval, (interval[1] - interval[0]) / 2, 3)


def _values(constraint: Constraint) -> list[str]:
    pairs = zip(constraint.mean, np.sqrt(np.diag(constraint.covariance)), strict=True)
    return [with_errors(mean, sd) if sd else f"{mean:.6g}".replace("-", "−") for mean, sd in pairs]


def _form(constraint: Constraint) -> str:
    if isinstance(constraint, Group):
        return f"group of {len(constraint.members)}"
    if isinstance(constraint, Gaussian):
        return "normal"
    return f"{len(constraint.points):,} points" if len(constraint.points) > 1 else "point"


def constraint_blocks(found: MixtureFindings) -> Iterator[Block]:
    mixture = found.result.mixture
    yield from (
        Text(f"{constraint.name}: {constraint.note}")
        for constraint in walk(mixture.constraints)
        if constraint.note
    )
    rows = [
        [
            constraint.name,
            constraint.family,
            _form(constraint),
            f"{constraint.weight:g}",
            *_values(constraint),
            constraint.source,
        ]
        for constraint in mixture.constraints
    ]
    caption = "Each row counts as one model, times its weight. Errors are one standard deviation."
    if rows:
        yield Table(["constraint", "family", "given as", "weight", *mixture.names, "source"], rows, caption)


def mixture_blocks(found: MixtureFindings) -> Iterator[Block]:
    result, names = found.result, found.result.mixture.names
    yield Text(
        "The models are taken as draws from one normal population, whose mean and covariance are unknown. "
        "The intervals of this report say where the next model's prediction will fall. The population's "
        "mean is known better, and has its own column below."
    )
    yield predictive_plot(found)
    rows = []
    for name in names:
        low, high = result.marginals[name].central95
        first, last = result.posterior.population_mean(name).quantile([0.025, 0.975])
        error = significant(result.errors[name], 2) if result.errors[name] else "none: closed form"
        rows.append([name, _span((low, high)), significant((high - low) / 2), error, _span((first, last))])
    header = [
        "quantity",
        "next model, 95%",
        "half-width",
        "Monte Carlo error of the ends",
        "population mean, 95%",
    ]
    yield Table(header, rows, "Central intervals.")
    summary = result.summary
    kind = "The posterior predictive is a t" if result.posterior.exact else "The t fitted to the mixture"
    correlation = correlation_of(summary.scale)
    yield Table(
        [
            "quantity",
            "centre",
            *(f"{what} with {name}" for what in ("scale matrix", "correlation") for name in names),
        ],
        [
            [name, significant(summary.mean[row], 6)]
            + [significant(entry, 5) for entry in summary.scale[row]]
            + [f"{entry:.2f}".replace("-", "−") for entry in correlation[row]]
            for row, name in enumerate(names)
        ],
        f"{kind} {'with' if result.posterior.exact else 'has'} {summary.df:.3g} degrees of freedom.",
    )
    if found.other_weighting is not None:
        yield from _weightings(result, found.other_weighting)


def _weightings(result: MixtureResult, other: MixtureResult) -> Iterator[Block]:
    equal, hierarchical = (other, result) if result.mixture.hierarchical else (result, other)
    yield Text(
        "Equal weighting averages the posteriors that follow from one draw of each constraint, and never "
        "revises a reported value. The hierarchical posterior weights each such realisation by its "
        "evidence, and so favours values that agree with the other models. The two are not the same. This "
        f"study uses {'the hierarchical posterior' if result.mixture.hierarchical else 'equal weighting'}."
    )
    rows = [
        [name]
        + [
            text
            for marginal in (equal.marginals[name], hierarchical.marginals[name])
            for text in (with_errors(marginal.mean, marginal.sd, digits=3), _span(marginal.central95))
        ]
        for name in result.marginals
    ]
    header = [f"{way}: {what}" for way in ("equal", "hierarchical") for what in ("mean ± sd", "95%")]
    rough = (
        ""
        if hierarchical.posterior.resolved
        else " The hierarchical figures are rough: too few realisations count."
    )
    yield Table(["quantity", *header], rows, f"The two weightings side by side.{rough}")


def derived_blocks(found: MixtureFindings) -> Iterator[Block]:
    if (derived := found.result.derived) is None:
        return
    rows = [
        [
            name,
            with_errors(marginal.mean, marginal.sd, digits=3),
            _span(marginal.central95),
            significant((marginal.central95[1] - marginal.central95[0]) / 2),
            f"{share:.0%}",
        ]
        for (name, marginal), share in zip(derived.marginals.items(), derived.model_share, strict=True)
    ]
    header = [
        "quantity",
        "mean ± one sd",
        "95% interval",
        "95% half-width",
        "variance from the model's own error",
    ]
    caption = "The posterior predictive, carried through the model."
    if len(derived.names) == 2 and np.diag(derived.covariance).all():
        caption += f" The correlation of the two is {correlation_of(derived.covariance)[0, 1]:.3f}."
    yield Table(header, rows, caption)


def benchmark_blocks(found: MixtureFindings) -> Iterator[Block]:
    for names in dict.fromkeys(benchmark.names for benchmark in found.benchmarks):
        entries = [
            (comparison, comparison.prediction.source or benchmark.prediction.source)
            for benchmark in found.benchmarks
            if benchmark.names == names
            for comparison in benchmark.comparisons
        ]
        rows = [
            [
                distance.prediction.name,
                *_values(distance.prediction),
                f"{distance.level:.2%}" if distance.level <= 0.9999 else "above 99.99%",
                *(
                    "" if value is None else significant(value)
                    for value in (distance.jensen_shannon, distance.jeffreys)
                ),
                source,
            ]
            for distance, source in sorted(entries, key=lambda entry: entry[0].level)
        ]
        inside = [sum(entry.level <= level for entry, _ in entries) for level in (0.95, 0.8)]
        yield Text(
            f"Of {len(rows)} predictions, the 95% region holds {inside[0]} and the 80% region {inside[1]}."
        )
        caption = (
            "The level is that of the smallest credible region that holds the prediction's central value. "
            "The Jensen-Shannon distance runs from 0 (equal) to 1 (no overlap); the Jeffreys distance is "
            "in nats."
        )
        yield Table(["prediction", *names, "level", "Jensen-Shannon", "Jeffreys", "source"], rows, caption)


def left_out_blocks(found: MixtureFindings) -> Iterator[Block]:
    if found.influence:
        names, caption = found.result.mixture.names, "How the result changes when one constraint is left out."
        yield changes_plot("without each constraint", caption, names, found.influence)
        rows = [
            [name, *(with_errors(*pair, digits=3) for pair in zip(mean, sd, strict=True))]
            for name, mean, sd in found.left_out
        ]
        yield Table(["left out", *names], rows, "Mean ± one standard deviation.")
