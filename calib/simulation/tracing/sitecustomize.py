"""Makes a simulator that is a Python program list the files that it opens and the libraries that it loads.

Any Python may run this at start-up, so it needs only the standard library.
"""

import atexit
import os
import sys


def _trace(listing: int) -> None:
    seen = set()

    def list_libraries() -> None:
        with open("/proc/self/maps", "rb") as maps:  # noqa: PTH123
            mapped = [line.rstrip().split(None, 5) for line in maps]
        python = (sys.executable, sys.prefix + "/lib/", sys.base_prefix + "/lib/")
        own = tuple(os.fsencode(os.path.realpath(path)) for path in python)
        for name in {fields[-1] for fields in mapped if b"x" in fields[1] and fields[-1].startswith(b"/")}:
            if not name.startswith(own):
                os.write(listing, b"r" + name + b"\0")

    def audit(event: str, arguments: "tuple[str, str, int]") -> None:
        if event in ("open", "os.rename") and not isinstance(arguments[0], int):
            renamed = event == "os.rename"
            try:
                name = os.fsencode(os.path.abspath(arguments[1] if renamed else arguments[0]))  # noqa: PTH100
                written = renamed or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_CREAT))
                entry = (b"w" if written else b"r") + name
                if entry not in seen:
                    seen.add(entry)
                    os.write(listing, entry + b"\0")
            except (OSError, TypeError, ValueError):
                pass

    sys.addaudithook(audit)
    if sys.platform == "linux":
        atexit.register(list_libraries)


if __name__ == "sitecustomize":
    if hasattr(sys, "addaudithook") and "CALIB_OPENED" in os.environ:
        _trace(os.open(os.environ["CALIB_OPENED"], os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666))
    # The installation's own module of this name runs as it always does.
    sys.path.remove(os.path.dirname(__file__))  # noqa: PTH120
    _ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError:
        sys.modules[__name__] = _ours
