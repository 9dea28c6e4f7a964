"""What a campaign costs beyond its simulator, and how fast a large one resumes.

python benchmarks/campaign.py [RUNS]
"""

import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

PROGRAM = 'printf "observable,value,error\\ny,%s,0.1\\nz,%s,0.1\\n" "$1" "$2" > result.csv\n'
FUNCTION = 'def run(a, seed):\n    return {"y": a, "y_error": 0.1, "z": seed, "z_error": 0.1}\n'
SIMULATORS = {
    "program": 'command = ["sh", "{here}/sim.sh", "{a}", "{seed}"]\ntimeout = 60',
    "function": 'function = "model.py:run"',
}


def timed(action: Callable[[], object]) -> tuple[float, float]:
    """Wall seconds, and CPU seconds of this process and its children."""

    def cpu() -> float:
        return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    wall, used = time.perf_counter(), cpu()
    action()
    return time.perf_counter() - wall, cpu() - used


def campaign(folder: Path, simulator: str, runs: int) -> Callable[[], object]:
    file = folder / f"{simulator}.toml"
    file.write_text(
        f'[parameters]\na = {{ low = 0, high = 1 }}\n[design]\nkind = "sobol"\nruns = {runs}\n'
        f"[simulator]\n{SIMULATORS[simulator]}\n"
    )
    command = [sys.executable, "-m", "calib", "simulate", str(file), "--out", str(folder / simulator)]
    return lambda: subprocess.run([*command, "--jobs", "1"], check=True, capture_output=True)


def main(runs: int) -> None:
    few = max(1, runs // 10)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "sim.sh").write_text(PROGRAM)
        (folder / "model.py").write_text(FUNCTION)
        alone = ["sh", "sim.sh", "0.5", "1"]
        bare = timed(lambda: [subprocess.run(alone, cwd=folder, check=True) for _ in range(few)])
        program = timed(campaign(folder, "program", few))
        function = timed(campaign(folder, "function", runs))
        resume = timed(campaign(folder, "function", runs))

    print(f"{'one job; start-up included':<48}{'wall':>8}{'CPU':>8}")
    for label, seconds, scale in [
        ("the program alone, ms a run", bare, 1000 / few),
        (f"overhead on {few} runs of it, ms a run", (program[0] - bare[0], program[1] - bare[1]), 1000 / few),
        (f"overhead on {runs} runs of a function, ms a run", function, 1000 / runs),
        (f"resuming {runs} finished runs, s", resume, 1),
    ]:
        print(f"{label:<48}{seconds[0] * scale:8.1f}{seconds[1] * scale:8.1f}")
    print(f"{'resuming / running':<48}{resume[0] / function[0]:8.2f}{resume[1] / function[1]:8.2f}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 10_000)
