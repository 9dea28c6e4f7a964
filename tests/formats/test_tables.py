import csv
import gzip
import io
import re
import subprocess
import sys
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest

from calib import InputError
from calib.formats.tables.reader import format_csv, read_table, write_csv

NAMES = ("K0", "F", "v2")
VALUES = [[210.5, 0.61, -0.0012], [250.25, 0.75, 0.05], [1290.0, 0.125, 3e-20]]
CLEAN = "K0,F,v2\n210.5,0.61,-0.0012\n250.25,0.75,0.05\n1290,0.125,3e-20\n"
HEADER, BODY = CLEAN.split("\n", 1)
BLANKS = BODY.replace(",", " ")
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")

SAME = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": EUROPEAN,
    "decimal commas and tabs": EUROPEAN.replace(";", "\t"),
    "decimal commas and blanks": EUROPEAN.replace(";", " "),
    "quoted decimal commas": '"' + EUROPEAN.replace(";", '","').replace("\n", '"\n"')[:-1],
    "grouped thousands": EUROPEAN.replace("1290", "1.290,0"),
    "thousands with a space": EUROPEAN.replace("1290", "1\u00a0290"),
    "quoted thousands": CLEAN.replace("1290", '"1,290.0"'),
    "tabs": CLEAN.replace(",", "\t"),
    "aligned with tabs": "K0\t\tF\tv2\n" + BODY.replace(",", "\t").replace("1290", "1290\t"),
    "blanks": CLEAN.replace(",", " "),
    "aligned with blanks": "   " + CLEAN.replace(",", "    ").replace("\n", "  \n "),
    "blanks and tabs": CLEAN.replace(",", " ", 3).replace(",", "\t"),
    "comma and blank": CLEAN.replace(",", ", "),
    "comma and tab": CLEAN.replace(",", ",\t"),
    "commented header": "# K0 F v2\n" + BLANKS,
    "commented header, commas": f"#{CLEAN}",
    "commented header of blanks over commas": "# K0 F v2\n" + BODY,
    "commented header of commas over blanks": f"# {HEADER}\n{BLANKS}",
    "commented header among remarks": "# my fine runs\n# columns: K0 F v2\n# [MeV] - -\n# -- -- --\n"
    + BLANKS,
    "comments": "# one, two, three\n" + CLEAN.replace("\n250", "\n# 1,2,3\n250") + "# end",
    "comment saved by a spreadsheet": '"# runs, all",,\n' + CLEAN,
    "remark after a row": CLEAN.replace("0.05", "0.05  # redone, twice"),
    "title": "Runs of 3 May 2024\n" + CLEAN,
    "title with commas": "Au+Au, 400 MeV, central\n\n" + CLEAN,
    "title padded with separators": "Runs,,\nYear,2024,\n,,\n" + CLEAN,
    "title as wide as the table": "My fine runs\n\n" + CLEAN.replace(",", " "),
    "title with numbers over blanks": "Results of set 5 for Au\n" + CLEAN.replace(",", " "),
    "separator line": "sep=;\n" + EUROPEAN,
    "units": f"{HEADER}\n[MeV],-,(1)\n{BODY}",
    "rule": f"K0 F v2\n----------\n{BLANKS}",
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,\n  \n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators on rows only": f"{HEADER}\n" + BODY.replace("\n", ",\n"),
    "trailing separator on the header only": f"{HEADER},\n{BODY}",
    "leading separators": "".join(f",{line}\n" for line in CLEAN.split()),
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no final line end": CLEAN.strip(),
    "Fortran": CLEAN.replace("-0.0012", "-1.2D-03").replace("3e-20", "0.300-019").replace("0.05", "+5d-2"),
    "typographic minus": CLEAN.replace("-", "−"),
    "quotes": '"K0", "F","v2"\n' + BODY,
    "single quotes": "'K0','F','v2'\n" + BODY,
    "joined files": CLEAN.replace("\n1290", f"\n\ufeff{HEADER}\n1290"),
}

REFUSED = {
    "": "holds no table",
    HEADER: "no rows of numbers",
    BODY: "line 1: the numbers begin without column names",
    CLEAN.replace("F", "K0"): "line 1: two columns are named 'K0'",
    CLEAN.replace("F", ""): "line 1: column 2 has no name",
    CLEAN.replace(",v2", ""): "line 1: there are 2 names, but line 2 has 3 cells",
    "run,K0\n1,200,0.5\n2,250,0.6\n3,300,0.7\n": "there are 2 names",
    CLEAN.replace(".", ","): "3 names, but line 2 has 6 cells",
    CLEAN[:-7]: "line 4: the table has 3 columns, but this line has 2",
    CLEAN.replace("0.61,", ""): "line 2: the table has 3 columns, but this line has 2",
    "# K0 F v2\n" + BLANKS.replace("0.61 ", ""): "line 2: the table has 3 columns",
    CLEAN.replace("0.05", "0.05,7"): "line 3: the table has 3 columns, but this line has 4",
    CLEAN.replace("0.75", "*****"): r"line 3, column 'F': '\*+' is not a number",
    CLEAN.replace("250.25", "#DIV/0!"): "line 3, column 'K0': '#DIV/0!' is not a number",
    CLEAN.replace("250.25", "#####"): "line 3, column 'K0'",
    CLEAN.replace("0.75", "7_5"): "'7_5' is not a number",
    CLEAN.replace("0.75", "75%"): "Only an error can be a percentage",
    CLEAN.replace("0.75", "0.75±0.02"): "a column of its own",
    CLEAN.replace("1290", '"1,290"'): "line 4, column 'K0': '1,290' could mean 1.290 or 1290",
    EUROPEAN.replace("1290", "1.290"): "'1.290' could mean 1.290 or 1290",
    "K0\tF\tv2\n1,250\t2\t3\n": "could mean",
    f"{HEADER}\nMeV,none,one\n{BODY}": "line 2, column 'K0': 'MeV' is not a number",
    f"{HEADER}\nMeV,fm,one\n{BODY}": "lines 1 and 2 could both be the column names",
    CLEAN.replace("0.75", '"0.75'): "line 3: a quotation mark is never closed",
    f"# K0 F v2\n{BLANKS}# F K0 v2\n{BLANKS}": "line 5: the columns change their order",
    CLEAN.replace(",", "|"): r"The choices are: K0\|F\|v2",
}


@pytest.fixture
def saved(tmp_path):
    def save(content, name="table.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


def assert_clean(table):
    assert table.names == NAMES
    assert table.matrix(NAMES).tolist() == VALUES


@pytest.mark.parametrize("form", SAME)
def test_a_file_as_people_save_it_reads_like_the_clean_one(saved, form):
    assert_clean(read_table(saved(SAME[form])))


@pytest.mark.parametrize("text", REFUSED, ids=range(len(REFUSED)))
def test_an_ambiguous_or_broken_file_is_refused_with_its_place(saved, text):
    with pytest.raises(InputError, match=f"table.csv.*{REFUSED[text]}"):
        read_table(saved(text)).matrix(NAMES)


@pytest.mark.parametrize(
    ("content", "name", "cause"),
    [
        (CLEAN.encode("utf-16-le"), "t.csv", "is not text"),
        (gzip.compress(CLEAN.encode())[:-12], "t.csv.gz", "cannot be read"),
        (CLEAN, "t.xlsx", "not a readable .xlsx"),
        (CLEAN, "t.xls", "Save it as CSV"),
    ],
    ids=["binary", "cut gzip", "xlsx", "xls"],
)
def test_other_encodings_and_containers_are_named(saved, content, name, cause):
    with pytest.raises(InputError, match=cause):
        read_table(saved(content, name))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
def test_excels_encodings(saved, encoding):
    assert_clean(read_table(saved(f"# Müller\r\n{CLEAN}".encode(encoding))))
    assert read_table(saved("µ–ü,b\n1,2\n".encode(encoding))).names == ("µ–ü", "b")


def test_absent_files_and_columns(saved, tmp_path):
    for path in (tmp_path / "absent.csv", tmp_path):
        with pytest.raises(InputError, match="cannot be read"):
            read_table(path)
    with pytest.raises(InputError, match="Did you mean 'K0'"):
        read_table(saved(CLEAN)).numbers("k0")


def test_gzip(saved):
    assert_clean(read_table(saved(gzip.compress(EUROPEAN.encode()), "table.CSV.GZ")))


def test_text_stays_text_and_missing_cells_are_nan(saved):
    table = read_table(saved('# note\nid,"a\nb",tag\n001,,NA\n\n#N/A,-,"x, 1;2"\n003,2,Pb Pb 2760 5020\n'))
    assert table.text("id") == ("001", "#N/A", "003")
    assert table.text("tag") == ("NA", "x, 1;2", "Pb Pb 2760 5020")
    np.testing.assert_equal(table.numbers("a\nb"), [np.nan, np.nan, 2])
    assert table.labels == ("line 4", "line 6", "line 7")
    assert table.numeric_names == ("id", "a\nb")


@pytest.mark.parametrize(
    ("text", "name"), [("eta\n1.5\n2\n", "eta"), ("eta s\n1.5\n2\n", "eta s"), ("eta\n1,5\n2,0\n", "eta")]
)
def test_one_column(saved, text, name):
    assert read_table(saved(text)).numbers(name).tolist() == [1.5, 2]


def test_a_header_may_hold_numbers(saved):
    assert read_table(saved("K0,0.25,0.75\n200,1,2\n250,3,4\n")).names == ("K0", "0.25", "0.75")


@pytest.mark.parametrize("top", ["", "# by some author\n", "A title\n", "0,1,2\n", f"{HEADER}\n"])
def test_names_replace_a_missing_header(saved, top):
    assert_clean(read_table(saved(top + BODY), NAMES))


@pytest.mark.parametrize("mark", ["", "# "])
def test_a_header_overrules_the_order_of_given_names(saved, mark):
    assert_clean(read_table(saved(mark + CLEAN), NAMES[::-1]))


def test_what_numpy_and_pandas_write(tmp_path):
    np.savetxt(tmp_path / "numpy.txt", VALUES, header=" ".join(NAMES))
    assert_clean(read_table(tmp_path / "numpy.txt"))
    pd.DataFrame(VALUES, columns=NAMES).to_csv(tmp_path / "pandas.csv")
    table = read_table(tmp_path / "pandas.csv")
    assert table.names == ("", *NAMES)
    assert table.matrix(NAMES).tolist() == VALUES


def test_tables_in_memory():
    frame = pd.DataFrame(VALUES, columns=NAMES)
    for source in (
        frame,
        frame.set_index("K0"),
        frame.astype(str),
        frame.to_dict("list"),
        frame.to_records(False),
    ):
        assert_clean(read_table(source))
    assert_clean(read_table(np.array(VALUES), NAMES))
    gaps = {"a": pd.array([1, None], dtype="Int64"), "b": [1, None], "c": np.ma.array([1, 9], mask=[0, 1])}
    np.testing.assert_equal(read_table(gaps).matrix("abc"), [[1] * 3, [np.nan] * 3])


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ({"a": [1, 2], "b": [1]}, "'b' has 1 values"),
        ({"a": np.eye(2)}, "not one column"),
        ({}, "no rows"),
        (np.eye(2), "column names"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "two columns are named 'a'"),
    ],
)
def test_faulty_tables_in_memory(source, cause):
    with pytest.raises(InputError, match=cause):
        read_table(source)


def workbook(**sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    return book


def test_workbook_with_a_title_a_margin_and_notes(tmp_path):
    rows = [["Runs"], [], [None, *NAMES], *([None, *row] for row in VALUES)]
    workbook(notes=[["Made in May"]], runs=rows).save(tmp_path / "book.xlsx")
    table = read_table(tmp_path / "book.xlsx")
    assert_clean(table)
    assert table.labels[0] == "row 4"


def test_one_of_several_sheets_must_be_named(tmp_path):
    workbook(test=[["a"], [1]], runs=[NAMES, *VALUES]).save(tmp_path / "book.xlsx")
    assert_clean(read_table(tmp_path / "book.xlsx#runs"))
    with pytest.raises(InputError, match=r"several sheets.*test, runs"):
        read_table(tmp_path / "book.xlsx")
    with pytest.raises(InputError, match="Did you mean 'runs'"):
        read_table(tmp_path / "book.xlsx#run")


def test_a_cell_shown_as_a_percentage_is_one_and_a_formula_needs_its_result(tmp_path):
    book = workbook(data=[["value", "error"], [200, 0.05]])
    book["data"]["B2"].number_format = "0%"
    book.save(tmp_path / "book.xlsx")
    assert read_table(tmp_path / "book.xlsx").text("error") == ("5%",)
    book["data"]["B2"] = "=A2/20"
    book.save(tmp_path / "book.xlsx")
    with pytest.raises(InputError, match="row 2: a formula has no stored result"):
        read_table(tmp_path / "book.xlsx")
    with zipfile.ZipFile(tmp_path / "book.xlsx") as old, zipfile.ZipFile(tmp_path / "saved.xlsx", "w") as new:
        for name in old.namelist():
            new.writestr(name, re.sub(rb"<v ?/>|<v></v>", b"<v>0.25</v>", old.read(name)))
    assert read_table(tmp_path / "saved.xlsx").text("error") == ("25%",)


def test_written_text_is_no_formula_and_reads_back(tmp_path):
    texts = ("=1+1", "+a", "-b", "@c", "#d", "'e'", "007", "NA", 'a,"b"', "x;=y", "<script>", "a/b", "$K_0$")
    write_csv(
        tmp_path / "out.csv", {"label": texts} | {text: np.arange(len(texts)) / 7 - 1 for text in texts}
    )
    rows = list(csv.reader(io.StringIO((tmp_path / "out.csv").read_text())))
    assert not any(cell[0] in "=+-@" for cell in rows[0] + [row[0] for row in rows])
    table = read_table(tmp_path / "out.csv")
    assert table.names == ("label", *texts)
    assert table.text("label") == texts
    assert table.numbers("=1+1").tolist() == (np.arange(len(texts)) / 7 - 1).tolist()


def test_written_numbers():
    columns = {"n": np.array([1, 2**62]), "x": [np.float64(0.1), np.nan], "y": [None, -1e-300]}
    assert format_csv(columns) == f"n,x,y\n1,0.1,\n{2**62},,-1e-300\n"
    assert format_csv({"x": [np.nan, 1.0]}) == "x\nnan\n1.0\n"


def test_reading_text_needs_no_heavy_library(saved):
    script = (
        "import sys; from calib.formats.tables.reader import read_table; read_table(sys.argv[1]);"
        "print({'pandas', 'openpyxl', 'scipy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, saved(CLEAN)], text=True) == "set()\n"


@pytest.mark.parametrize(
    ("text", "cells"),
    [
        ("a\tb\tc\n1.5\t#N/A\t3\n2.5\t4\t5\n", ("3", "5")),
        ("K0\t#pi^{+}\tc\n1\t2\t3 #fit\n4\t5\t6\n", ("3", "6")),
        ("a,b,c\n1,2,Run 2 #1\n3,4,Au 197 #pi^{+}\n5,6,v2 # new\n", ("Run 2 #1", "Au 197 #pi^{+}", "v2")),
    ],
)
def test_only_a_remark_is_cut_from_a_line(saved, text, cells):
    assert read_table(saved(text)).text("c") == cells
