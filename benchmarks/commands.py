"""Wall time, CPU time and peak memory of whole commands, as a user would type them.

python benchmarks/commands.py [NAME ...]
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
REAL = ROOT.parent / "shared" / "data"
SHIPPED = ("pressure", "saturation", "fopi-250", "fopi-400", "fopi-joint")
STUDIES = {name: ROOT / "studies" / name / "study.toml" for name in SHIPPED}
STUDIES |= {name: REAL / name / "study.toml" for name in ("jetscape_qhat", "jetscape_pbpb")}
VALIDATED = ("pressure", "saturation", "fopi-400", "jetscape_qhat")
CASES = ["help", *(f"run:{name}" for name in STUDIES), *(f"validate:{name}" for name in VALIDATED)]


def timed(*arguments):
    """Wall seconds, and the megabytes of the largest process."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "calib", *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode not in (0, 3):
        raise subprocess.CalledProcessError(process.returncode, command)
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def measure(case, folder):
    if case == "help":
        return f"{min(timed('--help')[0] for _ in range(3)):.2f} s"
    command, name = case.split(":")
    if not STUDIES[name].is_file():
        return "skipped: the reference data folder ../shared is absent"
    out = folder / f"{command}-{name}"
    wall, megabytes = timed(command, STUDIES[name], "--out", out)
    summary = json.loads((out / "summary.json").read_text())
    flagged = [
        f"{check['name']} {check['status']}" for check in summary["checks"] if check["status"] != "pass"
    ]
    cpu = summary["cpu_seconds"]["total"]
    return f"{wall:.1f} s, {cpu:.1f} CPU s, {megabytes:.0f} MB; {', '.join(flagged) or 'every check passed'}"


if __name__ == "__main__":
    (ROOT / "results").mkdir(exist_ok=True)
    # A fresh folder, so that no fitted emulator is reused; it stays, for reading the reports.
    folder = Path(tempfile.mkdtemp(prefix="benchmark-", dir=ROOT / "results"))
    for case in sys.argv[1:] or CASES:
        print(f"{case}: {measure(case, folder)}", flush=True)
