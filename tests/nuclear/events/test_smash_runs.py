"""What SMASH's files leave unsaid: the frame, the reaction plane and the ensembles."""

import math
from dataclasses import replace

import numpy as np
import pytest
from nuclear.events.made_up import GOLD, make_event, oscar, oscar_block, oscar_end

from calib import InputError
from calib.nuclear.events.files import read_events
from calib.nuclear.events.settings import FileSettings
from calib.nuclear.flow.files import tally_files
from calib.nuclear.flow.output import FlowOutput
from calib.nuclear.flow.settings import FlowSettings

SOURCE = {"energy": 0.4, "nuclei": (197, 197)}
EVENTS = [make_event(np.random.default_rng(seed)) for seed in range(8)]


@pytest.fixture
def saved(tmp_path):
    def save(text, name="particle_lists.oscar"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return save


def test_the_nucleis_centre_of_mass_is_not_that_of_two_nucleons(saved):
    pz = np.repeat([1, -1], [58, 208]) * 0.938 * GOLD.u_p
    momentum = np.column_stack([0 * pz, 0 * pz, pz])
    event = replace(EVENTS[0], momentum=momentum, position=momentum, is_proton=pz > 0)
    at_rest = math.atanh(pz.sum() / np.hypot(pz, 0.938).sum()) / GOLD.y_p
    path, source = saved(oscar([event], frame=at_rest)), {"energy": 0.4, "nuclei": (58, 208)}
    with pytest.raises(InputError, match="The best fit is nuclei"):
        list(read_events(path, FileSettings(**source)))
    (found,) = read_events(path, FileSettings(**source, frame="nuclei"))
    np.testing.assert_allclose(found.momentum, momentum, atol=1e-7)


def test_a_random_reaction_plane_is_refused(saved):
    def turned(event, angle):
        cos, sin = math.cos(angle), math.sin(angle)
        turn = np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])
        return replace(event, momentum=event.momentum @ turn, position=event.position @ turn)

    assert len(list(read_events(saved(oscar(EVENTS)), FileSettings(**SOURCE)))) == 8
    path = saved(oscar(map(turned, EVENTS, np.random.default_rng(0).uniform(0, 2 * np.pi, 8))))
    with pytest.raises(InputError, match="Random_Reaction_Plane"):
        list(read_events(path, FileSettings(**SOURCE)))


def test_parallel_ensembles_count_as_one_event(saved):
    labels = [f"{number} ensemble {ensemble}" for number in range(2) for ensemble in range(3)]
    blocks = (
        oscar_block(event, f"{label} out") + oscar_end(event, label)
        for event, label in zip(EVENTS, labels, strict=False)
    )
    path, output = saved(oscar([]) + "".join(blocks)), FlowOutput(**SOURCE)
    assert output.read([path], 2)["events"] == 6
    with pytest.raises(InputError, match="3 were asked for"):
        output.read([path], 3)


def test_spectators_without_transverse_momentum_make_no_duplicates(saved):
    paths, scale = [], np.where(np.arange(394)[:, None] < 300, [0, 0, 1], 1)
    for number, event in enumerate(EVENTS[:2]):
        paths.append(saved(oscar([replace(event, momentum=event.momentum * scale)]), str(number)))
    assert tally_files(paths, FlowSettings(), FileSettings(**SOURCE)).events == 2
    with pytest.raises(InputError, match="the same event"):
        tally_files(paths[:1] * 2, FlowSettings(), FileSettings(**SOURCE))


def test_an_unused_column_may_hold_nan(saved):
    lines = oscar(EVENTS[:1]).replace("charge", "charge spin0").splitlines()
    path = saved("".join(f"{line}{' nan' * (line[0] != '#')}\n" for line in lines))
    (found,) = read_events(path, FileSettings(**SOURCE))
    np.testing.assert_allclose(found.momentum, EVENTS[0].momentum, atol=1e-7)
