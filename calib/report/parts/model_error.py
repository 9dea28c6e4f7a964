"""The report section that sets the declared fit beside the one with a model error."""

from collections.abc import Iterator

from calib.fitting.model_error import ModelError
from calib.formats.numbers import quoted, with_interval
from calib.report.blocks import Block, Table, Text
from calib.report.options import CornerOptions
from calib.report.parts.corner import corner_plot

_SHAPES = {
    "independent": "independent from point to point",
    "rough": "shared between neighbouring points",
    "smooth": "a smooth function across the points",
}


def model_error_blocks(found: ModelError) -> Iterator[Block]:
    if found.widened is None:
        return
    fits = {"with a model error": found.widened, "declared errors alone": found.declared}
    yield Text(
        "A model that misses its data gives intervals that are too narrow, and often in the wrong place. The study was "
        "therefore fitted again with one more error, whose size the data choose. "
        f"The result of this report is the fit {'with' if found.adopted else 'without'} it."
    )
    marginals = [{name: fit.marginal(name) for name in found.declared.names} for fit in fits.values()]
    rows = [(name, *(quoted(fit[name]) for fit in marginals)) for name in marginals[0]]
    yield Table(("", *fits), rows, "Medians and central 68% intervals.")
    sizes = [
        (name or "all", with_interval(size[1], (size[0], size[2])), _SHAPES[entry["shape"]])
        for name, test in found.parts.items()
        if (size := (entry := test.summary())["size"])
    ]
    yield Table(("data", "model error / measurement's error", "shape that the data prefer"), sizes)
    yield corner_plot(fits, name="model error", options=CornerOptions(parameters=found.changed))
