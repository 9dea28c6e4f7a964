"""The checks that fit the study again, with their report sections."""

from calib.report.blocks import Section
from calib.study.base import Context
from calib.validation.findings import Findings


def assess(findings: Findings, context: Context) -> tuple[Findings, list[Section]]:
    return findings, []
