"""The checks that fit the study again, with their report sections and their entries in summary.json."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from calib.core.checks import Check
from calib.report.blocks import Block, Section, Text
from calib.report.stability import stability_blocks
from calib.study import trust_summary as summary
from calib.study.base import Context
from calib.validation.calibration import Calibration
from calib.validation.findings import Findings
from calib.validation.refits import Skipped
from calib.validation.stability import emulator_stability

Outcome = TypeVar("Outcome")
_UNCONVERGED = Skipped("The posterior did not converge.")


@dataclass
class _Record:
    checks: list[Check] = field(default_factory=list)
    blocks: dict[str, list[Block]] = field(default_factory=dict)
    values: dict[str, Any] = field(default_factory=dict)
    summary: dict[str, Any] = field(default_factory=dict)

    def add(
        self,
        name: str,
        title: str,
        outcome: Outcome | Skipped,
        blocks: Callable[[Outcome], list[Block]],
        summarise: Callable[[Outcome], dict[str, Any]],
    ) -> None:
        self.values[name] = outcome
        if isinstance(outcome, Skipped):
            self.blocks[title], self.summary[name] = (
                [Text(f"Skipped. {outcome.reason}")],
                {"skipped": outcome.reason},
            )
            return
        self.blocks[title], self.summary[name] = blocks(outcome), summarise(outcome)
        if check := getattr(outcome, "check", None):
            self.checks.append(check)


def assess(findings: Findings, context: Context) -> tuple[Findings, list[Section]]:
    """Each outcome also goes into `findings.extras`, under its name in summary.json."""
    calibration, record = findings.calibration, _Record()
    assert calibration is not None
    stability = emulator_stability(
        calibration, findings.posterior, seed=context.seed, workers=context.workers, thorough=context.validate
    )
    if context.validate or not isinstance(stability, Skipped):
        record.add(
            "emulator_stability",
            "Stability against the emulator",
            stability,
            stability_blocks,
            summary.of_stability,
        )
    if context.validate:
        _add_costly(record, calibration, findings, context)
    extras = {
        **findings.extras,
        **record.values,
        "summary": {**findings.extras.get("summary", {}), **record.summary},
    }
    findings = replace(findings, checks=(*findings.checks, *record.checks), extras=extras)
    sections = [Section(title, blocks) for title, blocks in record.blocks.items()]
    if not context.validate:
        return findings, sections
    from calib.study.advice import advise

    findings, advice = advise(findings, context)
    return findings, [*sections, *advice]


def _add_costly(record: _Record, calibration: Calibration, findings: Findings, context: Context) -> None:
    # Imported here, so that a plain run does not wait for scipy.stats.
    from calib.report import drivers
    from calib.report.closure import closure_blocks
    from calib.validation.closure import closure
    from calib.validation.gain import expected_gain
    from calib.validation.influence import influence
    from calib.validation.prior_sensitivity import prior_sensitivity
    from calib.validation.sobol import sobol_indices
    from calib.validation.tension import tension

    posterior, seed, workers = findings.posterior, context.seed, context.workers

    def from_draws(check: Callable[..., Outcome | Skipped], **options: Any) -> Outcome | Skipped:
        return check(calibration, posterior, **options) if posterior.diagnostics.converged else _UNCONVERGED

    record.add(
        "closure",
        "Closure",
        closure(calibration, posterior, seed=seed, workers=workers),
        closure_blocks,
        summary.of_closure,
    )
    record.add(
        "prior_sensitivity",
        "Sensitivity to the prior",
        from_draws(prior_sensitivity),
        drivers.prior_blocks,
        summary.of_priors,
    )
    record.add(
        "influence",
        "Influence of each measurement",
        from_draws(influence, seed=seed, workers=workers),
        drivers.influence_blocks,
        summary.of_omissions,
    )
    record.add(
        "tension",
        "Tension between data sets",
        from_draws(tension, seed=seed, workers=workers),
        drivers.tension_blocks,
        summary.of_omissions,
    )
    record.add(
        "sobol",
        "What moves each observable",
        sobol_indices(calibration, seed=seed),
        drivers.sobol_blocks,
        summary.of_sobol,
    )
    record.add(
        "expected_gain",
        "What to measure next",
        from_draws(expected_gain, seed=seed),
        drivers.gain_blocks,
        summary.of_gain,
    )
