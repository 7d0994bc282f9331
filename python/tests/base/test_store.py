import os

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from spdrf.base import progress
from spdrf.base.files import locked
from spdrf.base.store import FAILED, Store


def fetch(store, numbers, stop_after=None):
    """Returns the rows as stored, and the numbers that had to be computed."""
    computed = []

    def compute(positions):
        assert positions == sorted(positions)
        for position in positions:
            if len(computed) == stop_after:
                raise KeyboardInterrupt
            computed.append(number := numbers[position])
            yield None if number < 0 else (np.full(3, number), number)

    places, notes = store.fetch([b"%16d" % x for x in numbers], compute, "rows")
    rows = np.fromfile(store.folder / "rows.bin", np.int32).reshape(-1, 3)
    found = [None if place == FAILED else int(rows[place, 2]) for place in places]
    assert [note for note, x in zip(notes, found, strict=True) if x is not None] == [
        x for x in found if x is not None
    ]
    return found, computed


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.lists(st.integers(0, 30), min_size=1, max_size=12), max_size=4), st.uuids())
def test_each_row_is_computed_once(requests, key):
    store, known = Store("test", (key, requests), np.int32, [3]), set()
    for numbers in requests:
        found, computed = fetch(store, numbers)
        assert found == numbers
        assert set(computed) <= set(numbers) - known and len(computed) == len(set(computed))
        known |= set(numbers)


def test_a_stop_a_torn_row_and_damage_cost_only_their_rows(caplog):
    store, numbers = Store("test", 0, np.int32, [3]), [5, 6, 7, 8, 9, -1]
    with pytest.raises(KeyboardInterrupt):
        fetch(store, numbers, stop_after=4)
    rows = store.folder / "rows.bin"
    rows.write_bytes(b"\xff" + rows.read_bytes()[1:-5])
    assert fetch(store, numbers) == ([5, 6, 7, 8, 9, None], [5, 8, 9, -1])
    assert "1 rows of" in caplog.text
    assert fetch(store, numbers[:-1])[1] == []


def test_progress_reaches_a_log_file(capsys, monkeypatch, tmp_path):
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", 0)
    with progress.Progress(quiet=False) as shown:
        shown.log_to(tmp_path / "log")
        fetch(Store("test", 0, np.int32, [3]), [1, 2, 3])
    for text in (capsys.readouterr().out, (tmp_path / "log").read_text()):
        assert "Computing 3 rows; 0 are in the cache\nrows: 1 of 3" in text


def test_stored_rows_are_read_while_another_process_adds_more():
    store = Store("test", 0, np.int32, [3])
    fetch(store, [1, 2])
    with locked(store.folder / "lock"):
        assert fetch(store, [2, 1]) == ([2, 1], [])


def test_a_size_that_the_file_system_has_cached_loses_no_rows(monkeypatch):
    """As on NFS, where another node has added rows since this one last looked."""
    store, stat = Store("test", "stale", np.int32, [3]), os.stat
    fetch(store, [1])
    stale = {str(path): stat(path) for path in store.folder.glob("*.bin")}
    fetch(store, [2, 3])
    monkeypatch.setattr(os, "stat", lambda path, **x: stale.get(str(path)) or stat(path, **x))
    assert fetch(store, [4]) == ([4], [4])
    assert fetch(store, [1, 2, 3]) == ([1, 2, 3], [])
