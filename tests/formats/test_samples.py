"""Samples in the forms in which they are published, and the drift that burn-in and missing weights show."""

import json
from dataclasses import replace

import h5py
import numpy as np
import pandas as pd
import pytest
from scipy import signal, stats

import calib
from calib import InputError, PublishedSamples
from calib.core.posterior import Diagnostics
from calib.formats.samples.reader import open_samples
from calib.formats.stored.export import write_getdist, write_samples

RNG = np.random.default_rng
CHAINS = RNG(0).normal([240, 60], [10, 5], (2, 400, 2))
DRAWS = CHAINS.reshape(-1, 2)
COLUMNS = dict(zip(("K0", "L"), DRAWS.T, strict=True))
POSTERIOR = calib.Posterior(("K0", "L"), CHAINS, Diagnostics("exact", True, "", {}, {}))


def read(source, names=("K0", "L"), **keys):
    return open_samples(PublishedSamples(source, **keys)).rows(names)


def markov(rng, steps, walkers=1, memory=0.9):
    """Stationary unit normal chains, shaped (steps, walkers, 2)."""
    noise = rng.normal(size=(steps + 500, walkers, 2)) * (1 - memory**2) ** 0.5
    return signal.lfilter([1], [1, -memory], noise, axis=0)[500:]


def columns(draws):
    return dict(zip(("K0", "L"), draws.reshape(-1, 2).T, strict=True))


def published(form, folder):
    """The files and keys of DRAWS in one form."""
    path = folder / f"samples.{form.split()[0]}"
    match form:
        case "csv indexed":
            pd.DataFrame(COLUMNS).to_csv(path)
        case "csv own":
            write_samples(POSTERIOR, path)
        case "txt own":
            return [file for file in write_getdist(POSTERIOR, folder / "own") if file.suffix == ".txt"], {}
        case "txt montepython":
            (folder / "2020-01-01_800_.paramnames").write_text("K0 \t K_0\nL* \t L\n")
            np.savetxt(
                path := folder / "2020-01-01_800__1.txt", np.c_[np.ones((800, 2)), DRAWS], delimiter="\t"
            )
            path.write_text("# After 1 accepted\n" + path.read_text())
        case "txt cobaya":
            np.savetxt(path, np.c_[np.ones((800, 2)), DRAWS], header="   weight  minuslogpost  K0  L")
        case "dat bare":
            np.savetxt(path, DRAWS)
        case "npy bare":
            np.save(path, DRAWS)
        case "npy bare walkers":
            np.save(path, CHAINS.transpose(1, 0, 2))
        case "npy records":
            np.save(path, pd.DataFrame(COLUMNS).to_records(index=False))
        case "npz":
            np.savez(path, **COLUMNS, logz=-3.0)
        case "npz bare":
            np.savez(path, samples=DRAWS, weights=np.ones(800))
        case "json":
            content = {name: values.tolist() for name, values in COLUMNS.items()} | {
                "snr": [{"real": 1}] * 800
            }
            path.write_text(json.dumps({"posterior": {"__dataframe__": True, "content": content}}))
        case "hdf5 bilby":
            with h5py.File(path, "w") as file:
                file.create_group("posterior").update(COLUMNS)
                file["samples"] = -DRAWS
        case "h5 records":
            with h5py.File(path, "w") as file:
                file["low_spin"] = file["high_spin"] = pd.DataFrame(COLUMNS).to_records(index=False)
            with pytest.raises(InputError, match="several sets of samples: high_spin, low_spin"):
                read(path)
            return f"{path}#low_spin", {}
        case "nc own":
            calib.save_posterior(POSTERIOR, path)
        case "nc arviz":
            import arviz

            arviz.from_dict({"K0": CHAINS[..., 0], "L": CHAINS[..., 1]}).to_netcdf(str(path))
    return path, {"columns": ["K0", "L"]} if "bare" in form else {}


FORMS = (
    "csv indexed, csv own, txt own, txt montepython, txt cobaya, dat bare, npy bare, npy bare walkers, npy records, "
    "npz, npz bare, json, hdf5 bilby, h5 records, nc own, nc arviz"
)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("form", FORMS.split(", "))
def test_every_form_gives_the_same_draws(form, tmp_path):
    source, keys = published(form, tmp_path)
    rows = read(source, **keys)
    assert rows.draws == pytest.approx(DRAWS)
    assert rows.shares == pytest.approx(1 / 800)
    assert (rows.unused, rows.notices) == ((), ())


@pytest.mark.parametrize("form", ["txt own", "npy bare walkers", "nc own"])
def test_skip_is_of_each_chain(form, tmp_path):
    source, keys = published(form, tmp_path)
    assert read(source, skip=0.25, **keys).draws == pytest.approx(CHAINS[:, 100:].reshape(-1, 2))


def test_what_cannot_be_read_is_refused(tmp_path):
    np.save(tmp_path / "bare.npy", DRAWS)
    np.save(tmp_path / "objects.npy", np.array([{}]))
    for name in "cut.npz", "cut.nc", "cut.json":
        (tmp_path / name).write_bytes(b"PK\x03\x04")
    failed = replace(POSTERIOR.diagnostics, failed_checks={"extrapolation": "It lies beyond the runs."})
    calib.save_posterior(replace(POSTERIOR, diagnostics=failed), tmp_path / "posterior.nc")
    for source, keys, message in [
        (tmp_path / "bare.npy", {}, r"shape \(800, 2\), with no names.*`columns`"),
        (tmp_path / "bare.npy", {"columns": "abc"}, "with 3 names"),
        *(
            (tmp_path / name, {}, "cannot be read")
            for name in ("objects.npy", "cut.npz", "cut.nc", "cut.json", "no.h5")
        ),
        (tmp_path, {}, "fails the check extrapolation"),
        ([tmp_path / "bare.npy"] * 2, {}, "listed twice"),
        ([COLUMNS, {"K0": DRAWS[:, 0]}], {}, "in the columns 'L'"),
        ([], {}, "empty"),
        (COLUMNS, {"skip": 30}, "share of the rows"),
        (COLUMNS, {"weights": "L", "log_weights": "L"}, "Keep one"),
        (COLUMNS | {"u": np.full(800, np.nan)}, {"log_weights": "u"}, "row 1, column 'u'"),
        (COLUMNS | {"u": np.full(800, -np.inf)}, {"log_weights": "u"}, "every weight"),
    ]:
        with pytest.raises(InputError, match=message):
            read(source, **keys)


@pytest.mark.parametrize(("length", "start"), [(30, 12), (400, 6), (1000, 3)])
def test_burn_in_is_refused_until_it_is_skipped(length, start):
    draws = markov(RNG(1), 8000)[:, 0]
    draws[:length, 1] += np.linspace(start, 0, length)
    table = columns(draws) | {"weight": RNG(2).integers(1, 5, 8000)}
    with pytest.raises(InputError, match=r"L drifts.*skip = 0.3"):
        read(table)
    with pytest.raises(InputError, match="raise `skip`"):
        read(table, skip=length / 80_000)
    assert "drifts" in read(table, weights="weight").notices[0].message
    assert not read(table, skip=0.3).notices


def test_nested_samples_are_refused_until_their_weights_are_named():
    rng = RNG(3)
    volumes = np.exp(-np.cumsum(rng.exponential(1 / 400, 5000)))
    radii, angles = 20 * volumes**0.5, rng.uniform(0, 2 * np.pi, 5000)
    table = {
        "K0": radii * np.cos(angles),
        "L": radii * np.sin(angles),
        "u": np.log(volumes) - radii**2 / 2 - 900,
    }
    with pytest.raises(InputError, match=r"drifts.*unused: u"):
        read(table)
    rows = read(table, log_weights="u")
    assert rows.shares @ rows.draws**2 == pytest.approx([1, 1], rel=0.1)
    assert not (rows.notices or read(table | {"weight": rows.shares}).notices)


def test_sound_samples_seldom_show_a_drift():
    """Not even chains that are only a few times as long as their memory, or draws with heavy tails."""
    drifts = [
        read(source, weights="").notices
        for rng in map(RNG, range(40))
        for source in (
            columns(markov(rng, 4000, memory=0.95)),
            columns(markov(rng, 300, 32, 0.95)),
            [columns(chain) for chain in markov(rng, 300, 16, 0.95).transpose(1, 0, 2)],
            columns(np.exp(markov(rng, 3000))),
            columns(stats.cauchy.rvs(size=(300, 2), random_state=rng)),
        )
    ]
    assert np.mean(list(map(bool, drifts))) <= 0.01
