"""Follows SMASH's command line and its layout of parallel ensembles. Its events are made up."""

import getopt
import sys
from pathlib import Path

import numpy as np
import yaml
from made_up import make_event, oscar, oscar_block, oscar_end


def main():
    options = dict(getopt.getopt(sys.argv[1:], "i:p:d:o:fn")[0])
    assert Path(options["-p"]).is_file()
    assert Path(options["-d"]).is_file()
    config = yaml.safe_load(Path(options["-i"]).read_text())
    general, reach = config["General"], config["Modi"]["Collider"]["Impact"]["Range"][1]
    rng, text = np.random.default_rng(general["Randomseed"]), oscar([])
    for number in range(general["Nevents"]):
        for ensemble in range(general["Ensembles"]):
            event = make_event(rng, 394, reach * (number + 0.5) / general["Nevents"])
            label = f"{number} ensemble {ensemble}"
            text += oscar_block(event, f"{label} out") + oscar_end(event, label)
    Path(options["-o"]).mkdir()
    Path(options["-o"], "particle_lists.oscar").write_text(text)


if __name__ == "__main__":
    main()
