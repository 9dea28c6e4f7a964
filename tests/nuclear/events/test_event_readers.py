import gzip
import subprocess
import sys
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from nuclear.events.made_up import (
    f14,
    f19,
    make_event,
    oscar,
    oscar_block,
    oscar_end,
    urqmd_block,
    urqmd_header,
)

from calib import InputError
from calib.nuclear.events.files import read_events
from calib.nuclear.events.settings import FileSettings
from calib.nuclear.flow.files import tally_files
from calib.nuclear.flow.observables import observables
from calib.nuclear.flow.settings import FlowSettings

EVENTS = [make_event(np.random.default_rng(seed), 10, impact=seed + 0.25) for seed in (1, 2, 3)]
GOLD = {"energy": 0.4, "nuclei": (197, 197)}
F14, F19, OSCAR = f14(EVENTS), f19(EVENTS), oscar(EVENTS)
TWO_TIMES = "".join(
    urqmd_header(event, interval=75) + urqmd_block(EVENTS[0], 75) + urqmd_block(event) for event in EVENTS
)
RECONSTRUCTED = "   0" + "  0.10000000E+01" * 8 + "  1" * 5


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("events") / "events"


def read(file, content, for_clustering=False, **options):
    file.write_bytes(content.encode() if isinstance(content, str) else content)
    return list(read_events(file, FileSettings(**GOLD | options), for_clustering=for_clustering))


def assert_same(found, expected):
    assert [event.impact for event in found] == [event.impact for event in expected]
    for one, other in zip(found, expected, strict=True):
        assert np.array_equal(one.is_proton, other.is_proton)
        assert np.allclose(one.momentum, other.momentum, rtol=0, atol=1e-5)
        assert one.position is None or np.allclose(one.position, other.position, rtol=0, atol=1e-5)


LAYOUTS = {
    "f14": F14,
    "before 3.4": f14(EVENTS, glauber=False, options=3),
    "narrow header": f14(EVENTS, frame=-1).replace(" -0.713115", "-0.713115").replace("u): 0.4", "u):0.4"),
    "projectile frame": f14(EVENTS, frame=1),
    "two times": TWO_TIMES,
    "wide reals": f14(EVENTS, width=24),
    "extended": f14(EVENTS, tail="        20" + "  0.10000000E+01" * 3 + "      12"),
    "touching": f14(EVENTS, tail="        20" + "  0.10000000E+01" * 3 + "      12").replace(
        "        20", "1234567890", 2
    ),
    "lost exponent mark": F14.replace("0.00000000E+00", "0.12345678-100"),
    "f13": f14(EVENTS, unit=13, tail="   0" + "  0.10000000E+01" * 8),
    "uncounted resonances": "".join(
        (text := f14([event], unit=13, tail=RECONSTRUCTED)) + text.splitlines(True)[-1] for event in EVENTS
    ),
    "f19": F19,
    "f19 joined": f19(EVENTS[:1], frame=-1) + f19(EVENTS[1:], frame=1),
    "oscar": OSCAR,
    "oscar joined": oscar(EVENTS[:1]) + oscar(EVENTS[1:], "pdg pz py px p0 mass z y x"),
    "old oscar": OSCAR.replace(" scattering_projectile_target yes", "").rstrip(),
    "gzip members": gzip.compress(F14[:999].encode()) + gzip.compress(F14[999:].encode()),
    "windows": "\ufeff" + F14.replace("\n", "\r\n\r\n").rstrip(),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_events_that_were_written(file, layout):
    assert_same(read(file, LAYOUTS[layout]), EVENTS)


def test_interleaved_ensembles_give_their_last_blocks_as_one_group(file):
    text = oscar([])
    for kind, events in ("in", EVENTS[::-1]), ("out", EVENTS[::-1]), ("out", EVENTS):
        text += "".join(oscar_block(event, f"0 ensemble {k} {kind}") for k, event in enumerate(events))
    text += "".join(oscar_end(event, f"0 ensemble {k}") for k, event in enumerate(EVENTS))
    found = read(file, text)
    assert_same(found, EVENTS)
    assert [event.correlated for event in found] == [False, True, True]


def test_consecutive_events_can_be_grouped(file):
    assert [event.correlated for event in read(file, F14, events_per_group=2)] == [False, True, False]


def test_an_unrecorded_frame_is_checked_by_momentum_conservation(file):
    events = [make_event(np.random.default_rng(1))]
    assert_same(read(file, oscar(events, frame=-1), frame="target"), events)
    with pytest.raises(InputError, match="give the frame"):
        read(file, oscar(events, frame=-1))


FAULTS = {
    "ends in mid-event: it has 8 of the 11": F14[: -3 * 180],
    "ends in mid-event: the output at 150": TWO_TIMES[: -len(urqmd_block(EVENTS[2]))],
    "ends in mid-event: the event's last line": OSCAR[: OSCAR.rindex("#")],
    "compressed file is cut short": gzip.compress(F14.encode())[:-50],
    "damaged gzip": gzip.compress(F14.encode())[:-8] + bytes(8),
    "line 4: a number overflowed": F14.replace("  1.25", "******"),
    "line 22: a number overflowed": F14.replace("  0.93800000E+00", "*" * 16, 1),
    "line 22: expected particle 1 of 11": F14.replace("0.93800000E+00", "           NaN", 1),
    "expected particle 12 of 12": F14.replace("          11", "          12", 1),
    "expected an event's first line": F14.replace("          11", "          10", 1),
    "lacks the beam energy": F14.replace("equation", "other"),
    "do not fit in GeV": OSCAR.replace("mass p0", "p0 mass"),
    "isospin forbids": F14.replace("1 -1  0", "1 -1  1"),
    "UrQMD's file 15": f14(EVENTS, unit=15),
    "box calculation": F14.replace("pvec", "box 10\npvec"),
    "not what was given": F14.replace("0.4000E+00", "0.2500E+00"),
    "reaction plane is turned": F19.replace("   0.000\n", "   1.571\n"),
    "but the file names 11": OSCAR.replace(" charge", ""),
    "no column 'pz'": OSCAR.replace(" pz", ""),
    "not a particle list": OSCAR.replace("particle_lists", "full_event_history"),
    "before the last one has ended": OSCAR.replace(oscar_end(EVENTS[0], 0), ""),
    "over the limit": F14.replace("          11", " 99999999999", 1),
    "holds no events": "\n",
    "does not open an event file": "a,b\n1,2\n",
    "neither UTF-8": F14.encode("utf-16"),
}


@pytest.mark.parametrize("message", FAULTS)
def test_faults_are_named(file, message):
    with pytest.raises(InputError, match=message):
        read(file, FAULTS[message])


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (F19, {}, "last interaction"),
        (F14.replace("101  2  1", "200  0  1"), {}, "coalescence"),
        (oscar(EVENTS, "mass p0 px py pz pdg"), {}, "no columns x, y and z"),
        (oscar([make_event(np.random.default_rng(1), 40)]), {"nuclei": (4, 4)}, "test particles"),
    ],
    ids=range(4),
)
def test_clustering_is_refused_where_it_has_no_meaning(file, content, options, message):
    assert read(file, content, **options)
    with pytest.raises(InputError, match=message):
        read(file, content, for_clustering=True, **options)


TEXTS = st.sampled_from([F14, TWO_TIMES, F19, OSCAR, LAYOUTS["old oscar"]])
PROPERTY = settings(max_examples=200, derandomize=True, deadline=None, database=None)


@PROPERTY
@given(TEXTS.flatmap(lambda text: st.integers(0, len(text)).map(lambda length: text[:length])))
def test_a_file_cut_anywhere_gives_whole_events_or_an_error(file, text):
    try:
        found = read(file, text)
    except InputError as error:
        assert error.file == file
    else:
        assert_same(found, EVENTS[: len(found)])


PATCHES = ["", "\n", " ", "-", "*", "#", ".", "0", "9" * 400, "E+300", "E-300", "nan", "\0", "\x1c", "٣"]


@PROPERTY
@pytest.mark.filterwarnings("error")
@given(TEXTS, st.randoms(use_true_random=False), st.integers(1, 3), st.booleans())
def test_any_damage_gives_a_result_or_an_error(file, text, random, edits, all_protons):
    for _ in range(edits):
        start = random.randrange(len(text))
        text = text[:start] + random.choice(PATCHES) + text[start + random.choice([0, 1, 4, 180]) :]
    file.write_text(text, encoding="utf-8")
    flow = FlowSettings(b0=[(0, 1)], ut0=[0], all_protons=all_protons)
    try:
        found = observables(tally_files([file], flow, FileSettings(**GOLD)))
    except InputError as error:
        assert error.file == file
    else:
        assert not (np.abs(found.select(["v1_*", "v2_*"]).values) > 1).any()
        assert not np.isinf(found.values).any()


CAPPED = """
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (10, 10))
from calib import InputError
from calib.nuclear.events.files import read_events
from calib.nuclear.events.settings import FileSettings
for path in sys.argv[1:]:
    try:
        sum(1 for _ in read_events(path, FileSettings(energy=0.4, nuclei=(197, 197))))
    except InputError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs resource limits")
def test_gzip_bombs_are_refused_under_a_memory_and_time_cap(tmp_path, monkeypatch):
    header = urqmd_header(EVENTS[0])
    bombs = [
        ("longer than", "", "0"),
        ("blank lines", "", "\n"),
        ("pvec", header[: header.index("op ")], "op 0\n"),
        ("expands over", header + "200000 150\n0 0\n", "1 " * 400 + "\n"),
        ("expands over", oscar([]), "# comment\n"),
        ("expands over", "", F14),
    ]
    for index, (_, start, unit) in enumerate(bombs):
        member = gzip.compress((unit * ((1 << 21) // len(unit))).encode())
        (tmp_path / str(index)).write_bytes(gzip.compress(start.encode()) + member * 1000)
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    command = [sys.executable, "-c", CAPPED, *(str(tmp_path / str(index)) for index in range(len(bombs)))]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert all(bomb[0] in line for bomb, line in zip(bombs, printed, strict=True)), printed


def test_reading_holds_far_less_than_the_file_in_memory(file):
    file.write_text(f14([replace(EVENTS[0], impact=4)]) * 3000)
    tracemalloc.start()
    events = read_events(file)
    impacts = [next(events).impact for _ in range(100)]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    events.close()
    assert impacts == [4] * 100
    assert peak < file.stat().st_size / 5
