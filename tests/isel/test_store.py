"""The cache on disk gives back what was put, or nothing."""

import sqlite3
from functools import partial

import pytest

from rvopt.isel import store
from rvopt.support.workers import run_all

KEY = store.key_of("a", b"b")


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RVOPT_CACHE", str(tmp_path / "cache"))
    yield
    store.close()


def test_a_value_comes_back_under_its_own_key_alone():
    store.put(KEY, b"value")
    store.close()
    assert [store.get(store.key_of(*parts)) for parts in (["a", "b"], ["ab"], ["ab", ""])] == [
        b"value",
        None,
        None,
    ]


def test_the_oldest_entries_go_when_it_is_full(monkeypatch):
    monkeypatch.setattr(store, "MOST_BYTES", 200_000)
    for number in range(300):
        store.put(store.key_of(str(number)), bytes(5000))
    store.close()
    assert store.location().stat().st_size < 220_000
    assert (store.get(store.key_of("0")), store.get(store.key_of("299"))) == (None, bytes(5000))


@pytest.mark.parametrize("value", [b"\0" * 8 + b"other", "text", None])
def test_a_changed_entry_is_not_believed(value):
    store.put(KEY, b"value")
    with sqlite3.connect(store.location()) as database:
        database.execute("UPDATE entries SET value = ?", (value,))
    database.close()
    assert store.get(KEY) is None


@pytest.mark.parametrize("kept", [0, 100, 5000])
def test_a_damaged_file_is_begun_anew(kept):
    store.put(KEY, b"value")
    store.close()
    store.location().write_bytes(store.location().read_bytes()[:kept] + b"\xa5" * 20_000)
    assert store.get(KEY) is None
    store.close()
    store.put(KEY, b"again")
    assert store.get(KEY) == b"again"


@pytest.mark.parametrize("folder", ["", "file/cache"])
def test_without_a_place_nothing_is_kept(tmp_path, monkeypatch, folder):
    (tmp_path / "file").touch()
    monkeypatch.setenv("RVOPT_CACHE", folder and str(tmp_path / folder))
    store.put(KEY, b"value")
    assert store.get(KEY) is None


def test_a_full_disk_loses_only_the_new_entry():
    store.put(KEY, b"value")
    with store._database() as database:
        database.execute("PRAGMA max_page_count = 1")
    store.put(store.key_of("large"), bytes(100_000))
    store.close()
    assert (store.get(KEY), store.get(store.key_of("large"))) == (b"value", None)


def test_processes_write_at_once():
    def write(first):
        for number in range(first, 400, 4):
            store.put(store.key_of(str(number)), b"%d" % number)

    store.put(KEY, b"value")
    run_all([partial(write, first) for first in range(4)], 4)
    found = {number: store.get(store.key_of(str(number))) for number in range(400)}
    assert all(value in (None, b"%d" % number) for number, value in found.items())
    assert any(found.values())
