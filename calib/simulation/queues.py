"""What each batch system needs in a job script beyond dask-jobqueue's own lines, and how it lists its jobs."""

import math
import re
import shlex
import subprocess
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from getpass import getuser
from pathlib import Path
from typing import Any

from calib.core.errors import InputError

_SECONDS_TO_ANSWER = 30
_LISTINGS = {
    "slurm": "squeue --all --noheader --format=%i --user={user}",
    "pbs": "qstat -u {user}",
    "sge": "qstat -u {user}",
    "lsf": "bjobs -w",
    "htcondor": "condor_q -nobatch",
    "oar": "oarstat -u {user}",
    "moab": "showq -u {user}",
}


def listed_jobs(kind: str) -> set[str] | None:
    """The numbers in the system's list of the user's jobs, or None if it does not answer now.

    Raises FileNotFoundError if it has no such command here.
    """
    command = _LISTINGS[kind].format(user=getuser()).split()
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_SECONDS_TO_ANSWER,
        )
    except subprocess.TimeoutExpired:
        return None
    # LSF takes an empty list for an error.
    if done.returncode and "No unfinished job" not in done.stderr + done.stdout:
        return None
    return set(re.findall(r"\d+(?:\.\d+)?", done.stdout))


@dataclass(frozen=True)
class Options:
    """The options of dask-jobqueue: those `given` in the campaign file, and else the site's, from dask's configuration."""

    given: Mapping[str, Any]
    section: str

    def get(self, *names: str) -> Any:
        """The first of these synonyms that is set."""
        from dask import config

        found = [self.given.get(name) for name in names]
        found += [config.get(f"jobqueue.{self.section}.{name}", None) or None for name in names]
        return next((value for value in found if value is not None), None)

    @property
    def directives(self) -> list[str]:
        return list(self.get("job_extra_directives", "job_extra") or ())

    def has_directive(self, flag: str) -> bool:
        return any(flag in line.split() for line in self.directives)

    def with_directives(self, **defaults: object) -> dict[str, Any]:
        """Each flag that is not set yet, after the directives that are."""
        new = [f"-{flag} {value}" for flag, value in defaults.items() if not self.has_directive(f"-{flag}")]
        return {"job_extra_directives": [*self.directives, *new]}


@dataclass(frozen=True)
class Request:
    """What one job must be given."""

    options: Options
    cores: int
    memory: str
    logs: Path
    warn: Callable[[str], None]

    @property
    def megabytes(self) -> int:
        from dask.utils import parse_bytes

        return math.ceil(parse_bytes(self.memory) / 2**20)


def own_options(kind: str, request: Request) -> dict[str, Any]:
    """The options that make this system's script ask for the `request`. Raises InputError where only the user can."""
    return _ADAPTERS[kind](request) if kind in _ADAPTERS else {}


def _pbs(request: Request) -> dict[str, Any]:
    # Otherwise the user's login shell, which may be tcsh, reads the script.
    return request.options.with_directives(S="/bin/bash")


def _moab(request: Request) -> dict[str, Any]:
    """Resources in place of dask-jobqueue's `select`, which Moab and Torque do not take."""
    resources = f"nodes=1:ppn={request.cores},mem={request.megabytes}mb"
    return _pbs(request) | {"resource_spec": request.options.get("resource_spec") or resources}


def _sge(request: Request) -> dict[str, Any]:
    needs = []
    if request.cores > 1 and not request.options.has_directive("-pe"):
        needs.append(f'job_extra_directives = ["-pe smp {request.cores}"] for the cores (see qconf -spl)')
    if not (request.options.get("resource_spec") or request.options.has_directive("-l")):
        each = math.ceil(request.megabytes / request.cores)
        needs.append(f'resource_spec = "h_vmem={each}M" for each core\'s memory (see qconf -sc)')
    if needs:
        raise InputError(
            "each Grid Engine site has its own names for resources, so the job would not ask for what it uses",
            remedy=f"Add, with your site's names: {'; and '.join(needs)}.",
        )
    return _pbs(request)


def _lsf(request: Request) -> dict[str, Any]:
    options: dict[str, Any] = {}
    if clock := re.fullmatch(r"(\d+):(\d+):(\d+)", str(request.options.get("walltime"))):
        hours, minutes = divmod(60 * int(clock[1]) + int(clock[2]) + math.ceil(int(clock[3]) / 60), 60)
        options["walltime"] = f"{hours:02d}:{minutes:02d}"
    return options


def _oar(request: Request) -> dict[str, Any]:
    options = request.options.with_directives(O=request.logs / "%jobid%.out", E=request.logs / "%jobid%.err")
    if not request.options.get("memory_per_core_property_name"):
        request.warn(
            "the jobs cannot ask OAR for memory. Give your site's name for it as memory_per_core_property_name "
            'in [queue], or "not_applicable"'
        )
        options["memory_per_core_property_name"] = "not_applicable"
    return options


def _htcondor(request: Request) -> dict[str, Any]:
    needs = []
    if unknown := [
        key for key in ("walltime", "queue", "account", "project") if key in request.options.given
    ]:
        needs.append(
            f"leave out {' and '.join(unknown)}, and give your site's attributes as a table, such as "
            'job_extra_directives = { "+MaxRuntime" = 28800 }'
        )
    if not request.options.get("disk"):
        needs.append('add the disk space of a job, such as disk = "1GB"')
    if needs:
        raise InputError("HTCondor takes other keys", remedy=f"Please {'; and '.join(needs)}.")
    return {}


_ADAPTERS: dict[str, Callable[[Request], dict[str, Any]]] = {
    "pbs": _pbs,
    "moab": _moab,
    "sge": _sge,
    "lsf": _lsf,
    "oar": _oar,
    "htcondor": _htcondor,
}


def keep_refusals(job: Any) -> None:
    """Make an LSF job keep bsub's errors, which dask-jobqueue sends to /dev/null."""
    if getattr(job, "use_stdin", False):
        job.use_stdin = False
        job.submit_command = shlex.join(["sh", "-c", f'exec {job.submit_command} < "$0"'])
