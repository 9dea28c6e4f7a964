"""The FOPI studies' posteriors, emulator errors and held-out pulls as Markdown tables, and the figure of the variants."""

import tempfile
from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

import calib
from calib import Fit, Workers, read_runs, sample
from calib.fitting.model_error import allow_for_model_error
from calib.formats.numbers import with_errors, with_interval
from calib.nuclear.fopi import held_out_curves, measured_v2n
from calib.report.style import BLUE, ORANGE, SETTINGS
from calib.study.base import Context
from calib.study.file.loading import variant_names

ROOT = Path(__file__).resolve().parent.parent
LABELS = {"K0": "$K_0$ (MeV)", "m_star": "$m^*/m$", "F": "$F$"}


def fit_of(study: calib.Study, cache: Path) -> Fit:
    """The posterior of `calib run`, without its checks and report."""
    calibration = study.calibration(Context(study.seed, Workers(1), cache=cache))
    posterior = sample(calibration.parameters, calibration.likelihood, study.sampler, seed=study.seed)
    return allow_for_model_error(Fit(calibration, posterior, study.seed))


def posterior_row(label: str, fit: Fit) -> None:
    cells: dict[str, list[str]] = {name: [] for name in (*LABELS, "")}
    for name in fit.posterior.names:
        marginal = fit.posterior.marginal(name)
        kind = next(key for key in cells if name.startswith(key))
        cells[kind].append(with_interval(marginal.median, marginal.central68))
    print(f"| {label} | {' | '.join('; '.join(cell) or '–' for cell in cells.values())} |", flush=True)


def details(label: str, fit: Fit) -> None:
    [term] = fit.calibration.terms
    centre = {name: float(np.median(fit.posterior[name])) for name in fit.posterior.names}
    predicted = term.forward.predict(centre).select(term.data.observables)
    fopi = calib.read_data(ROOT / "studies" / label.split()[0] / "data.csv")
    print(
        f"\n{label}: fitted point, measured, at the median, emulator's error and the correction's over FOPI's"
    )
    for row, name in enumerate(term.data.observables if len(term.data) == len(fopi) else ()):
        correction = np.sqrt(max(term.data.errors[row] ** 2 - fopi.errors[row] ** 2, 0))
        print(
            f"  {name:28}{term.data.values[row]:8.4f}{predicted.mean[0, row]:8.4f}"
            f"{predicted.sd[0, row] / fopi.errors[row]:6.2f}{correction / fopi.errors[row]:6.2f}"
        )
    for name, curve in held_out_curves(term, fit.posterior_points).curves.items():
        fits = "; with model error ".join(
            f"{part.pulls.min():+.1f} to {part.pulls.max():+.1f}, χ² {part.chi2:.0f}/{len(part.data)}"
            for part in (curve.declared, curve.agreement)
        )
        print(f"  {name}: {fits}; first point {with_errors(curve.predicted[0], curve.sd[0])}")
    if v2n := measured_v2n(term, fit.posterior_points):
        print(f"  {v2n.verdicts()[0].message}")
    if (path := Path(term.source).parent / "centre/runs.csv").is_file():
        fresh = read_runs(path, term.model.parameters, term.model.observables)
        prediction = term.model.predict(fresh.points)
        pulls = ((fresh.outputs - prediction.mean) / np.hypot(prediction.sd, fresh.errors))[0]
        for kind, part in (
            ("fitted", pulls[np.isin(fresh.observables, term.data.observables)]),
            ("all", pulls),
        ):
            print(
                f"  fresh run, {kind} {len(part)}: rms pull {np.sqrt(np.mean(part**2)):.2f}, largest {abs(part).max():.1f}"
            )


def draw_variants(fits: dict[str, dict[str, Fit]], studies: dict[str, calib.Study]) -> None:
    with rc_context(SETTINGS):
        figure = Figure((8.5, 5.2), layout="constrained")
        heights = [len(variants) + 1 for variants in fits.values()]
        grid = figure.subplots(len(fits), len(LABELS), sharex="col", sharey="row", height_ratios=heights)
        for row, (study, variants) in zip(grid, fits.items(), strict=True):
            paper = studies[study].report.published[0]
            for axes, name in zip(row, LABELS, strict=True):
                for place, fit in enumerate(variants.values()):
                    marginal = fit.posterior.marginal(name)
                    axes.plot(marginal.central68, [place] * 2, [marginal.median], [place], "o", color=BLUE)
                if value := paper.values.get(name):
                    axes.axvspan(*value.interval, color=ORANGE, alpha=0.2, lw=0)
                    axes.plot(
                        value.interval, [len(variants)] * 2, [value.value], [len(variants)], "s", color=ORANGE
                    )
                else:
                    axes.plot(230, len(variants), "s", color=ORANGE)  # The paper gives K0 as "about 230".
            row[0].set_yticks(range(len(variants) + 1), [*variants, "Wei et al."])
            row[0].set(ylim=(len(variants) + 0.6, -0.6), ylabel=f"{int(study[-3:]) / 1000} GeV/nucleon")
        for axes, label in zip(grid[-1], LABELS.values(), strict=True):
            axes.set_xlabel(label)
        figure.savefig(ROOT / "docs/images/fopi-variants.png", dpi=110)


def main() -> None:
    print("| study | K0 (MeV) | m\\*/m | F | model error |\n|---|---|---|---|---|")
    fits, studies = {}, {}
    with tempfile.TemporaryDirectory() as cache:
        for name in "fopi-400", "fopi-250", "fopi-joint":
            file = ROOT / "studies" / name / "study.toml"
            studies[name], fits[name] = calib.load_study(file), {}
            for variant in "", *variant_names(file):
                fit = fits[name][variant or "default"] = fit_of(calib.load_study(file, variant), Path(cache))
                posterior_row(f"`{variant}`" if variant else f"**{name}**", fit)
    del fits["fopi-joint"]
    draw_variants(dict(sorted(fits.items())), studies)
    for name, variants in fits.items():
        for variant in variants.keys() & {"default", "wide_links", "blocking_core"}:
            details(f"{name} {variant}", variants[variant])


if __name__ == "__main__":
    main()
