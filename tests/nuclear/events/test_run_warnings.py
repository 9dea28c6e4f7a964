import json
import re

import numpy as np
import pytest
from nuclear.events.made_up import f14, make_event, oscar

EVENTS = [make_event(np.random.default_rng(seed), 150) for seed in range(2)]
SMASH = ("--energy", 0.4, "--nuclei", 197, 197, "--all-protons", "--json", "--jobs", 1)


@pytest.mark.parametrize("impact", ["0.400000E+01", "4.0D+00", ".4e1"])
def test_an_impact_parameter_may_have_an_exponent(cli, tmp_path, impact):
    found = []
    for number in "4.000", impact:
        text = re.sub(r"impact .*", f"impact {number}", oscar(EVENTS))
        (tmp_path / "events").write_text(text)
        found.append(json.loads(cli("flow", tmp_path / "events", *SMASH).stdout))
    assert found[0] == found[1]
    assert found[0]["events"] == 2
    (tmp_path / "events").write_text(text.rstrip()[:-2])
    assert cli("flow", tmp_path / "events", *SMASH).returncode == 2


def test_few_events_and_an_unfilled_class_warn_in_collect_and_in_campaigns(cli, tmp_path):
    events = [make_event(np.random.default_rng(seed), 20) for seed in range(19)]
    (tmp_path / "a.f14").write_text(re.sub(r"(impact_parameter[^:]*: *)\S+", r"\g<1>3.40", f14(events)))
    (tmp_path / "files.csv").write_text("file,K0\na.f14,200\n")
    (tmp_path / "campaign.toml").write_text(
        '[parameters]\nK0 = { values = [200] }\n[design]\nkind = "grid"\n[simulator]\noutput = "*.f14"\n'
        'command = ["cp", "{here}/a.f14", "{K0}.f14"]\nreader.kind = "flow"\n'
    )
    for command, file in ("collect", "files.csv"), ("simulate", "campaign.toml"):
        said = cli(command, tmp_path / file, "--out", tmp_path / command, "--jobs", 1).stderr
        assert "1 of 1 runs, such as run 1: b0 from 0.25 to 0.45: The errors are rough" in said
        assert "do not fill the class" in said
