"""The report section on other people's results."""

from collections.abc import Iterator

import numpy as np

from calib.checks.data.omission import largest_shift
from calib.checks.data.outside import OutsideResults
from calib.core.errors import listing
from calib.core.posterior import Diagnostics, Posterior
from calib.report.blocks import Block, Table, Text
from calib.report.parts.corner import Backdrop, corner_plot


def outside_blocks(found: OutsideResults, shown: tuple[str, ...] = ()) -> Iterator[Block]:
    """A result whose quantities are `shown` in the main corner plot, or that lies along a curve, is drawn there."""
    rows = [
        (
            result.name,
            listing((f"{name} {pull:+z.1f}σ" for name, pull in result.pulls.items()), 12),
            f"{omission.sigmas:.1f}σ" if omission.change.reliable else "not known",
            largest_shift(found.parameters, omission) if omission.change.reliable else "not known",
            f"taken as flat in {listing(result.flat)}" if result.flat else "divided out",
        )
        for result, omission in zip(found.results, found.omissions, strict=True)
    ]
    yield Text(found.check.message)
    yield Table(
        ("result", "pull", "tension", "without it", "their prior"),
        rows,
        "A pull is measured minus fitted, over the result's own error. Tension is its distance from what the prior and "
        "all other data predict.",
    )
    for result in found.results:
        if not (result.curve or {*result.samples} <= {*shown}):
            draws = np.column_stack(list(result.fitted.values()))[None]
            posterior = Posterior(tuple(result.fitted), draws, Diagnostics("", True, "", {}, {}))
            yield corner_plot(
                {"posterior": posterior},
                Backdrop(outside={result.name: result.samples}),
                f"outside_{result.name}",
            )
