"""The report section on the weights of an average."""

from collections.abc import Iterator

from calib.checks.average import ModelWeights
from calib.report.blocks import Block, Table

_EXPLAINED = {
    "evidence": (
        "ln evidence",
        "A weight is the probability that its model is the true one, if one of them is. It depends on the width of "
        "every prior, and a model that was fitted with a model error is weighed with it.",
    ),
    "stacking": (
        "ln leave-one-out density",
        "These weights give the mixture that best predicts each measurement from the others. They are no "
        "probabilities. An error says how far from its weight the data allow others, and the average leaves that out.",
    ),
}


def weight_blocks(found: ModelWeights) -> Iterator[Block]:
    score, caption = _EXPLAINED[found.method]
    rows = [
        (
            label,
            f"{weight:.3f} ± {found.errors[label]:.3f}",
            f"{found.scores[label]:.2f}",
        )
        for label, weight in found.weights.items()
    ]
    yield Table(("model", "weight", score), rows, caption)
