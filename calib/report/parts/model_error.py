"""The report sections on errors: the fit with and without a model error, and the error budget."""

from collections.abc import Iterator

from calib.fitting.budget import ErrorBudget
from calib.fitting.settling.verdicts import ModelError, TermTest, described
from calib.formats.numbers import quoted, with_interval
from calib.report.blocks import Block, Table, Text
from calib.report.options import CornerOptions
from calib.report.parts.corner import corner_plot

_MOST_TERMS = 8


def model_error_blocks(found: ModelError) -> Iterator[Block]:
    if found.widened is None:
        return
    fits = {"with a model error": found.widened, "declared errors alone": found.declared}
    yield Text(
        "A model that misses its data gives intervals that are too narrow, and often in the wrong place. The study was "
        "therefore fitted with one more error, whose size and shape the data choose. "
        f"The result of this report is the fit {'with' if found.adopted else 'without'} it."
    )
    marginals = [{name: fit.marginal(name) for name in found.declared.names} for fit in fits.values()]
    rows = [(name, *(quoted(fit[name]) for fit in marginals)) for name in marginals[0]]
    yield Table(("", *fits), rows, "Medians and central 68% intervals.")
    sizes = [
        (name or "all", with_interval(size[1], (size[0], size[2])), described(test.shape))
        for name, test in found.parts.items()
        if isinstance(test, TermTest) and (size := test.size)
    ]
    yield Table(("data", "model error / measurement's error", "shape that the data prefer"), sizes)
    yield corner_plot(fits, name="model error", options=CornerOptions(parameters=found.changed))


def budget_blocks(budget: ErrorBudget) -> Iterator[Block]:
    if budget.shares:
        totals = {
            term: max(shares[term] for shares in budget.shares.values())
            for term in next(iter(budget.shares.values()))
        }
        terms = sorted(totals, key=lambda term: -totals[term])
        shown, rest = terms[:_MOST_TERMS], terms[_MOST_TERMS:]
        rows = [
            (
                name,
                *(f"{shares[term]:.0%}" for term in shown),
                *[f"{sum(shares[term] for term in rest):.0%}"] * bool(rest),
            )
            for name, shares in budget.shares.items()
        ]
        caption = (
            "Each error's share of each parameter's variance, to first order. The column 'prior' has the rest, "
            "which includes any outside results and log-likelihood function."
        )
        yield Table(("parameter", *shown, *["others"] * bool(rest)), rows, caption)
    if budget.shifts:
        shifts = [
            (name, f"{shift.mean:+z.2f} ± {shift.sd:.2f}".replace("-", "−"))
            for name, shift in budget.shifts.items()
        ]
        caption = "By how much each shared error has raised its measurements, in units of its size."
        yield Table(("shared error", "fitted shift"), shifts, caption)
