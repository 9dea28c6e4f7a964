import gzip
import subprocess
import sys
import zipfile

import pytest

pytest.importorskip("resource")

CAPPED = """
import resource, sys
from calib import InputError
from calib import read_data
import calib.formats.tables.workbook

resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
for path in sys.argv[1:]:
    try:
        read_data(path)
    except InputError as error:
        print(error)
"""


@pytest.mark.long
def test_bombs_are_refused_under_a_cap_on_memory_and_time(tmp_path, monkeypatch):
    def repeated(piece, times):
        return gzip.compress(piece) * times

    laughs = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
    bombs = {
        "bytes.csv.gz": (repeated(b"1" * 10**6, 20_000), "700,000,000 bytes"),
        "lines.csv.gz": (repeated(b"\n" * 10**6, 30), "2,000,000 lines"),
        "line.csv.gz": (repeated(b"1," * 10**6, 5), "characters in one line"),
        "columns.csv": (b"a," * 60_000 + b"\n" + b"1," * 60_000, "50,000 columns"),
        "cells.csv.gz": (repeated(b"12," * 999 + b"12\n", 26_000), "25,010,001 cells"),
        "blanks.dat.gz": (repeated(b"12 " * 999 + b"12\n", 26_000), "25,010,001 cells"),
        "points.csv": (b"observable,value\n" + b"a,1\n" * 5001, "5,000 measurements"),
        "laughs.yaml": (laughs.encode(), "aliases expanded"),
        "deep.yaml": (b"[" * 10**6, "nesting"),
        "deep.json": (b"[" * 500_000, "levels of nesting"),
        "bytes.yaml.gz": (repeated(b"- 1\n" * 10**5, 2000), "20,000,000 bytes"),
        "book.xlsx": (b"", "unpacked workbook"),
    }
    for name, (content, _) in bombs.items():
        (tmp_path / name).write_bytes(content)
    with zipfile.ZipFile(tmp_path / "book.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as book:
        book.writestr("xl/sharedStrings.xml", b" " * 51_000_000)
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    printed = subprocess.check_output([sys.executable, "-c", CAPPED, *bombs], cwd=tmp_path, text=True)
    for line, (name, (_, limit)) in zip(printed.splitlines(), bombs.items(), strict=True):
        assert line.startswith(name)
        assert limit in line
