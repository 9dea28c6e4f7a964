"""What all benchmarks share: their command line, and the way from their figures to the manual.

A script marks each of its measurements with `@part`, and ends with `main(globals())`. A part takes a `Run`, and yields
Markdown: tables from `table`, and sentences. That block replaces the part's old one in `figures/SCRIPT.md`, and on the page
of the manual that has the same marks.
"""

import argparse
import math
import os
import pickle
import platform
import re
import resource
import subprocess
import sys
import tempfile
import textwrap
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path

import cloudpickle
from threadpoolctl import threadpool_limits

ROOT = Path(__file__).resolve().parent.parent
FIGURES, DOCS = ROOT / "benchmarks" / "figures", ROOT / "docs"
DATA = ROOT.parent / "shared" / "data"
"""JETSCAPE's and ImQMD's public run tables, which are no part of the project."""
RELEASE = "release"
"""The peer that is another version of nucalib. Its figures are printed and never stored. Others are
named as pip knows it."""
BLOCK = re.compile(
    r"<!-- benchmark: (?P<key>\w+\.py \w+) -->\n(?P<text>.*?)<!-- end of benchmark -->", re.DOTALL
)


@dataclass(frozen=True)
class Part:
    """One measurement of a script."""

    measure: Callable[["Run"], Iterable[str]]
    needs_data: bool = False
    """Whether it reads `DATA`."""
    peers: tuple[str, ...] = ()
    """The programs that it sets beside ours. Without one, it measures the rest and stores nothing."""
    slow: bool = False
    """Whether even its smoke run takes more than a few seconds, so that only `pytest -m slow` makes it."""


def part(**options):
    """Make a function a `Part` with these options."""
    return lambda measure: Part(measure, **options)


def parts_of(script):
    """The parts among a script's global names."""
    return {name: value for name, value in script.items() if isinstance(value, Part)}


@dataclass(frozen=True)
class Run:
    """What the command line asks of a part."""

    smoke: bool = False
    peers: dict[str, str] = field(default_factory=dict)
    """The version of each peer that is to be measured."""
    release: Path | None = None
    only: str = ""
    count: int | None = None
    first: int | None = None

    def size(self, full, smoke):
        """A size or a setting: that of the manual's figures, or a tiny one."""
        return smoke if self.smoke else full

    def seeds(self, count, first=0):
        """The manual's `count` seeds from `first` on, unless others are asked for. A smoke run takes one."""
        first = first if self.first is None else self.first
        return range(first, first + (self.count or self.size(count, 1)))

    def cases(self, names, smoke=None):
        """The names that hold the word of `--only`; else all, or in a smoke run `smoke`, by default the first."""
        if not self.only:
            return self.size(list(names), smoke or list(names)[:1])
        if not (chosen := [name for name in names if self.only in str(name)]):
            sys.exit(f"No case holds {self.only!r}. They are: {'; '.join(map(str, names))}.")
        return chosen


def table(header, rows):
    """A Markdown table with the columns "a | b". A long run shows each row on stderr as it comes."""
    names, lines = [name.strip() for name in header.split("|")], []
    for row in rows:
        if len(row) != len(names):
            raise ValueError(f"{row} does not fit the columns {names}")
        lines.append(_line(row))
        print(lines[-1], file=sys.stderr, flush=True)
    return "\n".join([_line(names), "|---" * len(names) + "|", *lines])


def _line(cells):
    return "".join(f"| {cell} " if cell != "" else "| " for cell in cells) + "|"


def rounded(value, digits=2):
    """So many significant digits, without an exponent."""
    decimals = digits - 1 - math.floor(math.log10(abs(value) or 1))
    return f"{round(value, decimals):,.{max(decimals, 0)}f}"


def seconds(value):
    """A time: to a tenth below ten, and whole above."""
    return f"{value:.1f}" if value < 10 else f"{value:.0f}"


def timed(function, *arguments, **keywords):
    """The function's result, and the CPU seconds that this process spent on it."""
    start = time.process_time()
    return function(*arguments, **keywords), time.process_time() - start


def megabytes(usage):
    """The peak memory in a `resource.struct_rusage`."""
    return usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def own_peak_megabytes():
    """This process's peak memory. On Linux `getrusage` would count that of the process that started it."""
    if (status := Path("/proc/self/status")).is_file():
        return int(re.search(r"VmHWM:\s*(\d+)", status.read_text())[1]) / 2**10
    return megabytes(resource.getrusage(resource.RUSAGE_SELF))


def environment(source=None):
    """The variables with which a new process imports the nucalib in the folder `source`, by default this one."""
    paths = [source or ROOT, ROOT / "benchmarks", os.environ.get("PYTHONPATH")]
    return os.environ | {"PYTHONPATH": os.pathsep.join(map(str, filter(None, paths)))}


def in_new_process(function, *arguments, source=None, **variables):
    """Call a script's function on one thread of a new process, with the nucalib in `source` and further `variables`."""
    program = "import pickle, sys; pickle.load(sys.stdin.buffer)()"
    with tempfile.TemporaryDirectory() as folder:
        answer = Path(folder, "answer")

        def call():
            with threadpool_limits(1):
                answer.write_bytes(pickle.dumps(function(*arguments)))

        command, given = [sys.executable, "-c", program], environment(source) | variables
        subprocess.run(command, input=cloudpickle.dumps(call), env=given, cwd=folder, check=True)
        return pickle.loads(answer.read_bytes())


def command_cost(*arguments, source=None, hear=lambda line: None):
    """Run `calib` as a user would. Returns its wall seconds, and the resources that it and its children used.

    `hear` is given each line as it is printed.
    """
    start, command, said = (
        time.perf_counter(),
        [sys.executable, "-P", "-m", "calib", *map(str, arguments)],
        [],
    )
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, env=environment(source), text=True
    ) as process:
        for line in process.stdout:
            hear(line)
            said.append(line)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode not in (0, 3):
        raise RuntimeError(f"{' '.join(command)} failed:\n{''.join(said)}")
    return time.perf_counter() - start, usage


def version_of(peer, release=None):
    """A peer's version, or None if it is absent. The release is looked for in the folder `release`."""
    name, path = ("nucalib", [str(release)] if release else []) if peer == RELEASE else (peer, sys.path)
    return next((found.version for found in metadata.distributions(name=name, path=path)), None)


def hardware():
    described = Path("/proc/cpuinfo")
    model = described.is_file() and re.search(r"model name\s*: (.+)", described.read_text())
    return f"{model[1] if model else platform.processor() or platform.machine()}, {os.cpu_count()} cores"


def block(key, pieces, peers, machine):
    """A part's tables and sentences between its marks, with the command, the hardware and the peers' versions."""
    source = f"Command: `python benchmarks/{key}`. Hardware: {machine}."
    if peers:
        source += f" Beside: {', '.join(f'{peer} {version}' for peer, version in peers.items())}."
    text = "\n\n".join(
        piece if piece.startswith("|") else textwrap.fill(piece, 125, break_on_hyphens=False)
        for piece in (*pieces, source)
    )
    return f"<!-- benchmark: {key} -->\n\n{text}\n\n<!-- end of benchmark -->"


def blocks_in(path):
    """A file's blocks, each by its key "SCRIPT.py PART"."""
    return {found["key"]: found[0] for found in BLOCK.finditer(path.read_text("utf-8"))}


def store(key, new):
    """Put a block into its script's file of figures, and in place of the old one in the manual."""
    path = FIGURES / f"{key.partition('.py')[0]}.md"
    kept = blocks_in(path) if path.is_file() else {}
    path.write_text("\n\n".join((kept | {key: new}).values()) + "\n", "utf-8")
    for page in DOCS.glob("*.md"):
        if old := blocks_in(page).get(key):
            page.write_text(page.read_text("utf-8").replace(old, new), "utf-8")


def parser_of(script):
    parser = argparse.ArgumentParser(
        description=script["__doc__"],
        epilog="The figures are stored only if they are the manual's: with every peer, and no option but --release.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help=f"{', '.join(parts_of(script))}; by default all"
    )
    parser.add_argument("--smoke", action="store_true", help="tiny sizes, only to show that it runs")
    parser.add_argument("--release", type=Path, metavar="FOLDER", help="where another version is installed")
    parser.add_argument("--alone", action="store_true", help="leave the peers out")
    parser.add_argument("--only", default="", metavar="WORD", help="the cases whose name holds it")
    parser.add_argument("--seeds", type=int, metavar="N", help="how many seeds")
    parser.add_argument("--first", type=int, metavar="SEED", help="the first seed")
    return parser


def main(script):
    """Measure the parts that the command line names, print their blocks, and store those that are the manual's."""
    parser, parts = parser_of(script), parts_of(script)
    given = parser.parse_args()
    if unknown := [name for name in given.parts if name not in parts]:
        parser.error(f"there is no part {unknown[0]!r}; choose from {', '.join(parts)}")
    release = given.release and given.release.resolve()
    # Bare sources would be given this version's entry points.
    if release and not version_of(RELEASE, release):
        parser.error(
            f"{release} holds no installed nucalib: run pip install --no-deps --target FOLDER ITS_SOURCE"
        )
    changed = given.smoke or given.only or given.seeds or given.first is not None
    for name in given.parts or parts:
        chosen, key = parts[name], f"{Path(script['__file__']).name} {name}"
        if chosen.needs_data and not DATA.is_dir():
            print(f"{key} is skipped: it needs the run tables in {DATA}.")
            continue
        versions = {peer: None if given.alone else version_of(peer, release) for peer in chosen.peers}
        peers = {peer: version for peer, version in versions.items() if version}
        with threadpool_limits(1):
            pieces = list(
                chosen.measure(Run(given.smoke, peers, release, given.only, given.seeds, given.first))
            )
        if RELEASE in peers:
            print(f"The ratios above are to {RELEASE} {peers.pop(RELEASE)}.")
        print(new := block(key, pieces, peers, hardware()), flush=True)
        if absent := [peer for peer in chosen.peers if peer not in (*peers, RELEASE)]:
            print(f"Not stored, since it lacks: {', '.join(absent)}.")
        elif not changed:
            store(key, new)
