"""Wall time, CPU time and peak memory of whole commands, as a user would type them.

    python benchmarks/commands.py [COMMAND:STUDY ...] [--release FOLDER] [--jobs N]

--release names a folder with another version, whose `calib run` is then timed beside each `run`. Copy that version's
`studies` there too, since it may not read ours.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
REAL = ROOT.parent / "shared" / "data"
SHIPPED = ("pressure", "saturation", "fopi-250", "fopi-400", "fopi-joint", "dense-matter")
STUDIES = {name: ROOT / "studies" / name / "study.toml" for name in SHIPPED}
STUDIES |= {name: REAL / name / "study.toml" for name in ("jetscape_qhat", "jetscape_pbpb")}
VALIDATED = ("pressure", "saturation", "fopi-400", "jetscape_qhat", "jetscape_pbpb")
CASES = ["help", *(f"run:{name}" for name in STUDIES), *(f"validate:{name}" for name in VALIDATED)]


def timed(*arguments, source=None):
    """Wall seconds, and the megabytes of the largest process."""
    # Python looks for `calib` in the working folder first.
    start = time.perf_counter()
    command = [sys.executable, "-m", "calib", *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, cwd=source)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode not in (0, 3):
        raise subprocess.CalledProcessError(process.returncode, command)
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def measure(case, folder, jobs, source=None):
    if case == "help":
        return f"{min(timed('--help')[0] for _ in range(3)):.2f} s"
    command, name = case.split(":")
    if not STUDIES[name].is_file():
        return "skipped: the reference data folder ../shared is absent"
    out = folder / f"{command}-{name}{'-release' * bool(source)}"
    own = source / "studies" / name / "study.toml" if source else STUDIES[name]
    wall, megabytes = timed(
        command,
        own if own.is_file() else STUDIES[name],
        "--out",
        out,
        *(["--jobs", jobs] if jobs else []),
        source=source,
    )
    return f"{wall:.1f} s, {megabytes:.0f} MB; {described(json.loads((out / 'summary.json').read_text()))}"


def described(summary):
    flagged = [
        f"{check['name']} {check['status']}" for check in summary["checks"] if check["status"] != "pass"
    ]
    cpu = ", ".join(f"{stage} {seconds:.1f}" for stage, seconds in summary["cpu_seconds"].items())
    return f"CPU s: {cpu}; {', '.join(flagged) or 'every check passed'}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", nargs="*", default=CASES)
    parser.add_argument("--release", type=Path)
    parser.add_argument("--jobs", type=int)
    given = parser.parse_args()
    (ROOT / "results").mkdir(exist_ok=True)
    # A fresh folder, so that no fitted emulator is reused; it stays, for reading the reports.
    folder = Path(tempfile.mkdtemp(prefix="benchmark-", dir=ROOT / "results"))
    for case in given.cases:
        print(f"{case}: {measure(case, folder, given.jobs)}", flush=True)
        if given.release and case.startswith("run:"):
            print(f"  release: {measure(case, folder, given.jobs, given.release)}", flush=True)
