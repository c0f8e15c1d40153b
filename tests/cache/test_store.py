"""The folder of entries, under damage, crowding, strangers and crashes."""

import os
import signal
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from graphkiln.codegen.cache.store import Store, open_store

BLOCK = 4096


def key(number):
    return f"{number:064x}"


def path_of(store, number):
    return Path(store.folder, f"{key(number)}.gkcache")


def disk_bytes(store):
    return sum(-(-x.stat().st_size // BLOCK) * BLOCK for x in Path(store.folder).iterdir())


@pytest.fixture
def store(tmp_path):
    store = Store(str(tmp_path / "new" / "cache"), 40 * BLOCK)
    store.write(key(1), b"one")
    assert store.read(key(1)) == b"one"
    return store


def test_the_environment_chooses_the_folder(monkeypatch, tmp_path):
    assert open_store() is None
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("GRAPHKILN_CACHE", "~/code")
    monkeypatch.setenv("GRAPHKILN_CACHE_MB", "3")
    assert open_store() == (str(tmp_path / "code"), 3_000_000)
    monkeypatch.delenv("GRAPHKILN_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", "relative/paths/do/not/count")
    usual = "Library/Caches" if sys.platform == "darwin" else ".cache"
    assert open_store().folder == str(tmp_path / usual / "graphkiln")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg"))
    assert open_store().folder == str(tmp_path / "xdg" / "graphkiln")
    monkeypatch.setenv("GRAPHKILN_CACHE_MB", "lots")
    with pytest.raises(ValueError, match="GRAPHKILN_CACHE_MB must be a whole number"):
        open_store()


def test_all_that_is_made_is_private_whatever_the_umask(tmp_path):
    usual = os.umask(0)
    try:
        Store(str(tmp_path / "new" / "cache"), 40 * BLOCK).write(key(1), b"one")
    finally:
        os.umask(usual)
    modes = [(x.is_dir(), stat.S_IMODE(x.stat().st_mode)) for x in tmp_path.rglob("*")]
    assert sorted(modes) == [(False, 0o600)] * 2 + [(True, 0o700)] * 2


def test_every_damage_is_a_miss_that_writing_mends(store):
    whole = path_of(store, 1).read_bytes()
    flipped = [whole[:k] + bytes([whole[k] ^ 1]) + whole[k + 1 :] for k in range(len(whole))]
    for damaged in (*flipped, *(whole[:k] for k in range(len(whole))), whole + b"\0"):
        path_of(store, 1).write_bytes(damaged)
        assert store.read(key(1)) is None
    store.write(key(1), b"one")
    assert store.read(key(1)) == b"one"
    path_of(store, 1).rename(path_of(store, 2))
    assert store.read(key(2)) is None


def test_only_plain_files_are_read(store, tmp_path):
    path_of(store, 1).rename(tmp_path / "elsewhere")
    path_of(store, 1).symlink_to(tmp_path / "elsewhere")
    os.mkfifo(path_of(store, 2), 0o600)
    path_of(store, 3).mkdir(0o700)
    assert [store.read(key(number)) for number in (1, 2, 3)] == [None] * 3


@pytest.mark.parametrize("bit", [stat.S_IWGRP, stat.S_IWOTH])
def test_what_others_may_write_is_not_used(store, bit):
    path_of(store, 1).chmod(0o600 | bit)
    assert store.read(key(1)) is None
    store.write(key(1), b"one")
    assert store.read(key(1)) == b"one"
    os.chmod(store.folder, 0o700 | bit)
    store.write(key(2), b"two")
    assert store.read(key(1)) is None and not path_of(store, 2).exists()


def test_what_someone_else_owns_is_not_used(store, monkeypatch):
    stranger = os.geteuid() + 1
    monkeypatch.setattr(os, "geteuid", lambda: stranger)
    store.write(key(2), b"two")
    assert store.read(key(1)) is None and not path_of(store, 2).exists()


def test_a_folder_that_cannot_be_made_is_an_empty_one(tmp_path):
    (tmp_path / "file").write_text("kept")
    for folder in (tmp_path / "file", tmp_path / "file" / "below"):
        store = Store(str(folder), 40 * BLOCK)
        store.write(key(1), b"one")
        assert store.read(key(1)) is None
    assert (tmp_path / "file").read_text() == "kept"


def test_the_least_recently_used_entries_go_and_nothing_else(store):
    strangers = [Path(store.folder, name) for name in ("notes.gkcache", key(7), f"{key(8)}.txt")]
    for path in strangers:
        path.touch()
        os.utime(path, (0, 0))
    for number in range(2, 100):
        store.write(key(number), bytes(5000))
        assert store.read(key(1)) == b"one" and store.read(key(number)) == bytes(5000)
        assert disk_bytes(store) <= store.limit
    kept = [number for number in range(2, 100) if path_of(store, number).exists()]
    assert len(kept) >= 14 and kept == list(range(kept[0], 100))
    store.write(key(100), bytes(store.limit))
    assert store.read(key(100)) is None and store.read(key(99)) is not None
    assert all(path.exists() for path in strangers)


def test_the_bound_outlasts_the_loss_of_the_tally(store):
    for number in range(60):
        store.write(key(number), bytes(5000))
        assert disk_bytes(store) <= store.limit
        if number % 7 == 0:
            Path(store.folder, "graphkiln.tally").unlink()


def test_readers_never_see_a_part_of_an_entry(store):
    def work(seed):
        for number in range(seed, seed + 100):
            store.write(key(number % 30), bytes([number % 30]) * 9000)
            other = number * 7 % 29 + 2
            assert store.read(key(other)) in (None, bytes([other]) * 9000)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    store.write(key(1), b"one")
    assert store.read(key(1)) == b"one"


@pytest.mark.parametrize(
    ("mishap", "status"),
    [
        ("os.replace = lambda *_, **__: os.kill(os.getpid(), 9)", -signal.SIGKILL),
        ("resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))", 0),
    ],
    ids=["killed", "full disk"],
)
def test_a_write_that_does_not_finish_loses_nothing(store, mishap, status):
    script = (
        "import os, resource; from graphkiln.codegen.cache.store import Store\n"
        f"{mishap}; {store!r}.write({key(1)!r}, bytes(9000))"
    )
    assert subprocess.run([sys.executable, "-B", "-c", script], cwd="/").returncode == status
    assert store.read(key(1)) == b"one"
    assert len(list(Path(store.folder).glob(".graphkiln-draft-*"))) == bool(status)
    for number in range(2, 40):
        store.write(key(number), bytes(5000))
    assert not list(Path(store.folder).glob(".graphkiln-draft-*"))
