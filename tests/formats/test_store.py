import json
import warnings

import h5py
import numpy as np
import pytest

from calib import InputError, Posterior, Quantity, load_posterior, save_posterior
from calib.core.posterior import Diagnostics, Evidence
from calib.formats.stored import store
from calib.formats.stored.posterior import VERSION
from calib.formats.stored.store import StoreGroup, open_store, write_store

NAMES = ("K0", "a/b", "a_b", "chain", "draw", "<script>", ".", "ρ₀ ", "x" * 300)


@pytest.fixture
def path(tmp_path):
    write_store(tmp_path / "file.nc", "emulator", 1, StoreGroup({"x": np.arange(500.0)}, {"note": "hello"}))
    return tmp_path / "file.nc"


def read(path, kind="emulator"):
    with open_store(path, kind, 1) as stored:
        return stored


@pytest.fixture
def posterior():
    rng = np.random.default_rng(0)
    ess, r_hat = dict.fromkeys(NAMES, np.float64(40)), dict.fromkeys(NAMES, np.inf)
    return Posterior(
        NAMES,
        rng.normal(size=(2, 30, len(NAMES))),
        Diagnostics("nested", np.False_, "too short", ess, r_hat, markov=False, evaluations=np.int64(7)),
        rng.normal(size=(2, 30)),
        Evidence(-3.5, 0.1),
        {"K0": Quantity("$K_0$", "MeV", low=0)},
    )


def test_arrays_and_metadata_come_back_exactly(tmp_path):
    arrays = {
        "z/": np.arange(6, dtype=">u4").reshape(2, 3).T,
        "": np.array(np.nan),
        "none": np.zeros((0, 3)),
        "mask": np.array([True, False]),
    }
    metadata = {"state": 2**127, "limit": -np.inf, "text": "é\0" * 40_000}
    write_store(
        tmp_path / "f.nc",
        "emulator",
        1,
        StoreGroup(groups={"z/": StoreGroup(arrays, metadata), "a": StoreGroup()}),
    )
    stored = read(tmp_path / "f.nc")
    assert (stored.version, list(stored.groups)) == (1, ["z/", "a"])
    assert stored.groups["z/"].metadata == metadata
    for (name, found), expected in zip(stored.groups["z/"].arrays.items(), arrays, strict=True):
        assert (name, found.dtype.kind) == (expected, arrays[name].dtype.kind)
        np.testing.assert_array_equal(found, arrays[name])


def test_a_failed_write_keeps_the_earlier_file(path):
    with pytest.raises(TypeError):
        write_store(path, "emulator", 1, StoreGroup({"x": np.array([object()])}))
    assert read(path).metadata == {"note": "hello"}
    assert list(path.parent.iterdir()) == [path]


def test_files_of_another_kind_version_or_origin(path, monkeypatch):
    with pytest.raises(InputError, match="is a stored emulator, not a stored posterior"):
        read(path, "posterior")
    with monkeypatch.context() as patch, pytest.raises(InputError, match="larger than the limit"):
        patch.setattr(store, "MAX_STORE_BYTES", 100)
        read(path)
    write_store(path, "emulator", 2, StoreGroup())
    with pytest.raises(InputError, match=r"format version 2.*Upgrade"):
        read(path)
    h5py.File(path, "w").close()
    with pytest.raises(InputError, match="nucalib did not write it"):
        read(path)
    path.write_bytes(b"\x80\x04N.")
    with pytest.raises(InputError, match="not a netCDF-4 file"):
        read(path)
    path.unlink()
    with pytest.raises(InputError, match=r"file.nc: cannot be read"):
        read(path)


def test_content_that_the_caller_cannot_use_is_damage(path):
    with (
        pytest.raises(InputError, match=r"file.nc.*damaged: it lacks 'y'"),
        open_store(path, "emulator", 1) as stored,
    ):
        stored.arrays["y"]


def test_damage_anywhere_is_noticed_or_harmless(path):
    content, noticed = path.read_bytes(), 0
    for place in range(0, len(content), 41):
        for damaged in (
            content[:place],
            content[:place] + bytes([content[place] ^ 16]) + content[place + 1 :],
        ):
            path.write_bytes(damaged)
            try:
                stored = read(path)
            except InputError:
                noticed += 1
            else:
                assert (stored.arrays["x"].tolist(), stored.metadata) == (list(range(500)), {"note": "hello"})
    assert noticed > len(content) // 41


@pytest.mark.parametrize(
    "trick", ["external link", "soft link", "raw file", "virtual", "filter", "huge", "text"]
)
def test_a_strangers_file_pulls_in_nothing(path, tmp_path, trick):
    # The other files hold the right numbers, so only the guard, and not the checksum, can refuse them.
    other, raw, x = tmp_path / "other.nc", tmp_path / "raw", np.arange(500.0)
    other.write_bytes(path.read_bytes())
    x.tofile(raw)
    with h5py.File(path, "r+") as file:
        file.move("x", "kept")
        if trick == "external link":
            file["x"] = h5py.ExternalLink(other, "x")
        elif trick == "soft link":
            file["x"] = h5py.SoftLink("kept")
        elif trick == "raw file":
            file.create_dataset("x", (500,), float, external=str(raw))
        elif trick == "virtual":
            layout = h5py.VirtualLayout((500,), float)
            layout[:] = h5py.VirtualSource(other, "x", (500,))
            file.create_virtual_dataset("x", layout)
        elif trick == "filter":
            file.create_dataset("x", data=x, compression="gzip")
        elif trick == "huge":
            file.create_dataset("x", (10**6, 10**6), float, chunks=(10, 10))
        else:
            file["x"] = "text"
    with pytest.raises(InputError, match=r"link|another file|uncompressed numbers|larger than the file"):
        read(path)


def test_a_posterior_comes_back_whole(posterior, tmp_path):
    save_posterior(posterior, tmp_path / "posterior.nc")
    np.testing.assert_equal(vars(load_posterior(tmp_path / "posterior.nc")), vars(posterior))


def test_a_posterior_with_a_false_description_is_refused(posterior, tmp_path):
    save_posterior(posterior, path := tmp_path / "posterior.nc")
    stored = read(path, "posterior")
    metadata = json.loads(json.dumps(stored.metadata).replace('"low": 0', '"low": "<script>"'))
    write_store(path, "posterior", VERSION, StoreGroup(metadata=metadata, groups=stored.groups))
    with pytest.raises(InputError, match="damaged"):
        load_posterior(path)


def test_arviz_opens_a_posterior(posterior, tmp_path):
    with warnings.catch_warnings(action="ignore"):
        arviz = pytest.importorskip("arviz")
    save_posterior(posterior, tmp_path / "posterior.nc")
    draws = arviz.from_netcdf(tmp_path / "posterior.nc").posterior
    assert len(draws.data_vars) == len(NAMES)
    for name, column in (("K0", 0), ("a_b_", 1), ("a_b", 2), ("chain_", 3)):
        assert draws[name].dims == ("chain", "draw")
        np.testing.assert_array_equal(draws[name], posterior.chains[:, :, column])


def test_every_format_version_of_a_posterior_still_opens(root):
    for version in range(1, VERSION + 1):
        stored = load_posterior(root / f"tests/stored/posterior-v{version}.nc")
        assert stored.names == ("K0", "m*/m")
        np.testing.assert_array_equal(stored.chains, np.arange(24).reshape(2, 6, 2) / 7)
        np.testing.assert_array_equal(stored.log_likelihood, -np.arange(12).reshape(2, 6) / 3)
        assert stored.evidence == (-3.5, 0.25)
        assert stored.quantities == {"K0": Quantity("$K_0$", "MeV", low=0)}
        ess, r_hat = {"K0": 12, "m*/m": 11}, {"K0": 1.5, "m*/m": 1.25}
        assert stored.diagnostics == Diagnostics("emcee", False, "A test pattern.", ess, r_hat, True, 99)
