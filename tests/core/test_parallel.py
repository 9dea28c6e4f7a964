import os
import signal
import time
from pathlib import Path

import pytest

from calib import Workers
from calib.runtime.parallel import WorkerLost


def test_workers_follow_the_working_directory(tmp_path, monkeypatch):
    for name in "first", "second":
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        assert Workers(2).map(lambda _: Path.cwd().name, range(2)) == [name, name]


def test_workers_are_kept_and_leave_no_folders(tmp_path, monkeypatch):
    monkeypatch.setenv("JOBLIB_TEMP_FOLDER", str(tmp_path))
    used = {pid for _ in range(20) for pid in Workers(2).map(lambda _: os.getpid(), range(4))}
    assert len(used) <= 2
    assert os.getpid() not in used
    assert not any(tmp_path.iterdir())


def test_a_map_works_after_one_that_raised_or_lost_a_worker():
    with pytest.raises(ZeroDivisionError):
        Workers(2).map(lambda item: 1 / item, range(4))
    with pytest.raises(WorkerLost):
        Workers(2).map(os._exit, [1, 1])
    assert Workers(2).map(abs, [-1, -2, -3]) == [1, 2, 3]


@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
def test_stopping_a_long_map_is_silent_and_has_sent_few_items():
    sent = []

    class Item:
        def __reduce__(self):
            sent.append(self)
            return int, ()

    results = Workers(2).as_completed(abs, [Item() for _ in range(300)])
    next(results)
    time.sleep(0.2)
    results.close()
    assert len(sent) == 4


def test_a_worker_that_dies_between_maps_is_replaced():
    os.kill(Workers(2).map(lambda _: os.getpid(), range(2))[0], signal.SIGKILL)
    time.sleep(0.3)
    assert Workers(2).map(abs, [-1, -2]) == [1, 2]
