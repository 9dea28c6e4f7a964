import pytest


@pytest.fixture
def collect(space):
    def run(index, *arguments, status=0):
        (space.folder / "files.csv").write_text(index)
        done = space.cli(
            "collect", space.folder / "files.csv", "--out", space.out / "runs.csv", "-j", 1, *arguments
        )
        assert done.returncode == status, done.stderr
        return done.stderr

    return run


def results(space, **values):
    for name, value in values.items():
        (space.folder / f"{name}.csv").write_text(f"observable,value,error\ny,{value},0.1\nz,1,0.1\n")


def test_result_tables_become_rows_and_bad_ones_are_listed(space, collect):
    results(space, one=1, two=2, three=3)
    (space.folder / "short.csv").write_text("observable,value,error\ny,4,0.1\n")
    error = collect("File,a,note\none.csv,5,x\ntwo.csv,6,y\nthree.csv,6,z\nshort.csv,7,\nabsent.csv,8,\n")
    assert list(space.rows()[0]) == ["run", "a", "note", "y", "y_error", "z", "z_error"]
    assert (space.column("a"), space.column("y")) == ([5, 6, 6], [1, 2, 3])
    assert "short.csv: the output is short: it lacks z" in error
    assert "absent.csv: there is no such file" in error

    assert "already exists" in collect("file,a\none.csv,5\n", status=2)
    assert len(space.rows()) == 3


def test_patterns_are_matched_in_a_folder_with_brackets(space, collect):
    (folder := space.folder / "scan [v2]").mkdir()
    for name, value in ("one.dat", 1), ("two[1].dat", 2):
        (folder / name).write_text(f"y\n{value}\n")
    index = "file,a\n*one.da?,5\ntwo[1].dat,6\n"
    assert "--reader table" in collect(index, "--folder", folder, status=2)
    collect(index, "--folder", folder, "--reader", "table")
    assert space.column("y") == [1, 2]


@pytest.mark.parametrize(
    ("index", "message"),
    [
        ("name,a\none.csv,1\n", "no column 'file'"),
        ("file,a\none.csv,1\no*.csv,2\n", "one.csv is also on line 2"),
        ("file,a,b\none.csv,1,2\ntwo.csv,1,2..5\n", "line 3"),
        ("file,a\nabsent.csv,1\n", "none of its files"),
    ],
)
def test_a_bad_table_of_files_is_refused(space, collect, index, message):
    results(space, one=1, two=2)
    assert message in collect(index, status=2)
