import csv
import json
import time

import psutil
import pytest

# A shell script starts in a millisecond, where Python takes twenty.
ECHO = 'printf "observable,value,error\\ny,%s,0.5\\ns,%s,0\\n" "$1" "$2" > result.csv\n'


class Workspace:
    """A campaign file with its program, which notes each call in calls.log."""

    def __init__(self, folder, cli):
        self.folder, self.cli = folder, cli
        self.file, self.out = folder / "campaign.toml", folder / "out"

    def program(self, body=ECHO):
        (self.folder / "sim.sh").write_text(f'echo "$2" >> "$(dirname "$0")/calls.log"\n{body}')

    def write(
        self, design="runs = 4", simulator="", parameters="a = { low = 0, high = 1 }", seed=1, arguments=()
    ):
        if not any(line.startswith(("function", "kind", "command")) for line in simulator.splitlines()):
            command = json.dumps(["sh", "{here}/sim.sh", "{a}", "{seed}", *arguments])
            simulator = f"command = {command}\n{simulator}"
        text = f"seed = {seed}\n[parameters]\n{parameters}\n[design]\n{design}\n[simulator]\n{simulator}\n"
        self.file.write_text(text)

    def function(self, source, design="runs = 4", simulator="", **more):
        (self.folder / "model.py").write_text(source)
        self.write(design, f'function = "model.py:run"\n{simulator}', **more)

    def run(self, *arguments, out=None, jobs=1, status=0):
        done = self.cli("simulate", self.file, "--out", out or self.out, "--jobs", jobs, *arguments)
        assert done.returncode == status, done.stderr
        return done.stderr

    def rows(self, name="runs.csv", out=None):
        with ((out or self.out) / name).open(newline="") as file:
            return list(csv.DictReader(file))

    def column(self, name, table="runs.csv"):
        return [float(row[name]) for row in self.rows(table)]

    def tables(self, out=None):
        return {path.name: path.read_bytes() for path in (out or self.out).glob("*.csv")}

    def calls(self):
        log = self.folder / "calls.log"
        return log.read_text().split() if log.exists() else []

    @staticmethod
    def wait_for(condition, seconds=60):
        deadline = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < deadline, "waited in vain"
            time.sleep(0.002)

    @staticmethod
    def alive(pid):
        try:
            return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False


@pytest.fixture
def space(tmp_path, cli):
    workspace = Workspace(tmp_path, cli)
    workspace.program()
    workspace.write()
    return workspace
