"""The FOPI studies: their posteriors in every variant, their held-out curves, and their emulators' errors.

`variants` also prints the central proton yields at 0.4 GeV/nucleon, and draws docs/images/fopi-variants.png.
"""

import io
import sys
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
from harness import DOCS, ROOT, main, part, table
from matplotlib import rc_context
from matplotlib.figure import Figure

import calib
from calib.formats.numbers import with_errors, with_interval
from calib.report.style import BLUE, ORANGE, SETTINGS
from calib.study.file.loading import variant_names

LABELS = {"K0": "$K_0$ (MeV)", "m_star": "$m^*/m$", "F": "$F$"}
COLUMNS = r"K0 (MeV) | m\*/m | F | model error"
ENERGIES = {"250": "0.25 GeV/nucleon", "400": "0.4 GeV/nucleon"}
PAPERS_K0 = 230
"""Wei et al. give K0 only as "about 230" MeV."""


def study_file(name):
    return ROOT / "studies" / f"fopi-{name}" / "study.toml"


@cache
def scratch():
    """One results folder for all variants, which thereby share their fitted emulators. It goes when Python ends."""
    return tempfile.TemporaryDirectory()


@cache
def result_of(name, variant):
    return calib.load_study(study_file(name), variant).run(Path(scratch().name, name), jobs=1)


def cells(result, energy=""):
    """The medians and central 68% intervals under `COLUMNS`; of a joint fit, those that hold at one `energy`."""
    found = {kind: [] for kind in (*LABELS, "")}
    for name, marginal in result.marginals.items():
        if not any(other in name for other in ENERGIES if energy and other != energy):
            kind = next(kind for kind in found if name.startswith(kind))
            text = with_interval(marginal.median, marginal.central68)
            found[kind].append(text + " (not measured)" * (name in result.findings.unmeasured))
    return ["; ".join(cell) or "–" for cell in found.values()]


@part(slow=True)
def result(run):
    rows = []
    for energy in run.cases(["400", "250"], ["250"]):
        found = result_of(energy, "")
        ours, paper = cells(found), found.report.published[0].values
        if found.marginals["m_star"].hpd90[1] >= found.posterior.quantity("m_star").high:
            ours[1] = f"over {np.quantile(found.posterior['m_star'], 0.05):.2f} at 95%"
        theirs = [published(paper[name]) for name in ("m_star", "F")]
        rows += [(f"**{ENERGIES[energy]}**", *ours), ("Wei et al.", f"about {PAPERS_K0}", *theirs, "")]
    yield table(f" | {COLUMNS}", rows)


def published(value):
    """With the paper's two decimals."""
    minus, plus = (f"{abs(end - value.value):.2f}" for end in value.interval)
    return f"{value.value:.2f} " + (f"± {plus}" if plus == minus else f"+{plus} −{minus}")


@part(slow=True)
def held_out(run):
    rows = []
    for energy in run.cases(["400", "250"], ["250"]):
        prefix = f"{ENERGIES[energy]}: "
        for name, curve in result_of(energy, "").summary()["fopi_curves"]["model"].items():
            pulls = list(curve["declared"]["pulls"].values())
            ends = dict.fromkeys(f"{pull:+.1f}".replace("-", "−") for pull in (min(pulls), max(pulls)))
            chi2 = (f"{curve[errors]['chi2']:.0f}" for errors in ("declared", "with_model_error"))
            rows.append((prefix + name, len(pulls), " to ".join(ends), *chi2))
            prefix = ""
    yield table("held out | bins | pulls | χ² | χ² with the model error", rows)
    v2n = result_of("250", "").summary()["v2n"]["model"]
    yield (
        f"The pulls leave the model error out. v2n is measured as {with_errors(v2n['measured'], v2n['error'])} and "
        f"predicted as {with_errors(v2n['predicted'], v2n['sd'])}, a pull of {v2n['declared_pull']:+.1f}."
    ).replace("-", "−")


def draw_variants(results, file):
    """`results` holds, for each energy, each variant's result."""
    with rc_context(SETTINGS):
        figure = Figure((8.5, 5.2), layout="constrained")
        heights = [len(found) + 1 for found in results.values()]
        grid = figure.subplots(len(results), len(LABELS), sharex="col", sharey="row", height_ratios=heights)
        for row, (energy, found) in zip(grid, results.items(), strict=True):
            paper, last = found[""].report.published[0], len(found)
            for axes, name in zip(row, LABELS, strict=True):
                for place, each in enumerate(found.values()):
                    marginal = each.marginals[name]
                    axes.plot(marginal.central68, [place] * 2, [marginal.median], [place], "o", color=BLUE)
                if value := paper.values.get(name):
                    axes.axvspan(*value.interval, color=ORANGE, alpha=0.2, lw=0)
                    axes.plot(value.interval, [last] * 2, [value.value], [last], "s", color=ORANGE)
                else:
                    axes.plot(PAPERS_K0, last, "s", color=ORANGE)
            row[0].set_yticks(range(last + 1), [*(name or "default" for name in found), "Wei et al."])
            row[0].set(ylim=(last + 0.6, -0.6), ylabel=ENERGIES[energy])
        for axes, label in zip(grid[-1], LABELS.values(), strict=True):
            axes.set_xlabel(label)
        figure.savefig(file, dpi=110)


def joint_rows(variant):
    first, second = (cells(result_of("joint", variant), energy) for energy in ENERGIES)
    yield f"{f'`{variant}`' if variant else 'default'}, {ENERGIES['250']}", *first
    shared = ("the same" if own == other != "–" else own for own, other in zip(second, first, strict=True))
    yield ENERGIES["400"], *shared


@part(slow=True)
def variants(run):
    def names(study):
        return ["", *run.size(variant_names(study_file(study)), [])]

    results = {energy: {name: result_of(energy, name) for name in names(energy)} for energy in ENERGIES}
    for energy in reversed(ENERGIES):
        rows = [(f"`{name}`", *cells(found)) for name, found in results[energy].items() if name]
        yield table(f"`fopi-{energy}` | {COLUMNS}", rows)
    yield table(f"`fopi-joint` | {COLUMNS}", [row for name in names("joint") for row in joint_rows(name)])
    for name in sorted(results["400"].keys() & {"", "wide_links"}):
        curve = results["400"][name].findings.extras["fopi_curves"].parts[""].curves["yield"]
        print(
            f"Free protons, {name or 'default'}: {with_errors(curve.predicted[0], curve.sd[0])}",
            file=sys.stderr,
        )
    draw_variants(results, io.BytesIO() if run.smoke else DOCS / "images" / "fopi-variants.png")


def over_fopis(energy, variant=""):
    """At the posterior's medians, the emulator's error and the correction's, each over FOPI's."""
    found, fopi = result_of(energy, variant), calib.read_data(study_file(energy).with_name("data.csv"))
    [term] = found.findings.calibration.terms
    centre = {name: marginal.median for name, marginal in found.marginals.items()}
    sd = term.forward.predict(centre).select(term.data.observables).sd[0]
    return sd / fopi.errors, np.sqrt(np.maximum(term.data.errors**2 - fopi.errors**2, 0)) / fopi.errors


def fresh_pulls(energy):
    """The rms pull of a large fresh run against the emulator: on the fitted observables, and on all."""
    [term] = result_of(energy, "").findings.calibration.terms
    path = ROOT / "simulations" / f"qmd-{energy}" / "centre" / "runs.csv"
    fresh = calib.read_runs(path, term.model.parameters, term.model.observables)
    prediction = term.model.predict(fresh.points)
    pulls = ((fresh.outputs - prediction.mean) / np.hypot(prediction.sd, fresh.errors))[0]
    return [
        np.sqrt(np.mean(each**2))
        for each in (pulls[np.isin(fresh.observables, term.data.observables)], pulls)
    ]


@part(slow=True)
def emulators(run):
    labels = (
        "the emulator's error over FOPI's, on the fitted observables: median",
        "the same, largest",
        "the correction's error over FOPI's: median",
        "the same, largest",
        "the fresh run against the emulator: rms pull on the fitted observables",
        "the same, on all",
    )

    def column(energy):
        ratios = [summary(each) for each in over_fopis(energy) for summary in (np.median, np.max)]
        return [f"{figure:.2f}" for figure in (*ratios, *fresh_pulls(energy))]

    header = " | ".join(["at the posterior's medians", *ENERGIES.values()])
    yield table(header, zip(labels, *map(column, ENERGIES), strict=True))
    largest = over_fopis("400", "blocking_core")[0].max()
    yield f"The small table of `blocking_core` leaves the emulator's error at up to {largest:.1f} times FOPI's."


if __name__ == "__main__":
    main(globals())
