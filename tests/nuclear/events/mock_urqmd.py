"""Follows UrQMD's conventions for input, file names and exit status. Its events are made up."""

import os
import sys
from pathlib import Path

import numpy as np
from made_up import f14, like_fopi, make_event

KEYWORDS = {
    "pro",
    "tar",
    "elb",
    "IMP",
    "eos",
    "cdt",
    "tim",
    "nev",
    "rsd",
    "ctp",
    "f13",
    "f14",
    "f15",
    "f16",
    "f19",
    "f20",
}


def main():
    given = {}
    for line in Path(os.environ["ftn09"]).read_text().split("\nxxx")[0].splitlines():  # noqa: SIM112
        if line[:1] in ("", " ", "#"):
            continue
        if line[:3] not in KEYWORDS:
            print("undefined input", line[:3])
            sys.exit(0)
        given[line[:3]] = line[3:].split()
        given[line[:6]] = line[6:].split()
    assert Path(os.environ["URQMD_TAB"]).is_file()
    rng = np.random.default_rng(int(*given["rsd"]))
    impacts = np.linspace(*map(float, given["IMP"]), int(*given["nev"]) + 1)[:-1]
    events = (make_event(rng, 200, impact) for impact in impacts)
    if "ctp 93" in given:
        m_star, F = (float(*given[f"ctp {number}"]) for number in (92, 93))
        events = (like_fopi(rng, number % 4, m_star, F) for number in range(len(impacts)))
    text = f14(events).replace("0.4000E+00", *given["elb"])
    if "f14" not in given:
        Path(os.environ["ftn14"]).write_text(text)  # noqa: SIM112


if __name__ == "__main__":
    main()
