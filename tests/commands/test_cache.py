"""The cache changes no output, and is not used for anything that has changed."""

import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

from rvopt.isel import store
from rvopt.support.workers import default_jobs
from tests.commands.test_cc import in_an_empty_folder  # noqa: F401

# Runs `rvopt`, and names on standard output each function that is compiled or proved.
WATCHED = """
import os, sys
from rvopt import cli, pipeline
from rvopt.validate import compiled
def watch(owner, name, what, name_of):
    own = getattr(owner, name)
    setattr(owner, name, lambda f, *rest: os.write(1, f"{what}:{name_of(f)} ".encode()) and own(f, *rest))
watch(pipeline, "lower", "compiled", lambda function: function.name)
watch(compiled._Function, "_prove", "proved", lambda proof: proof.subject.source.name)
sys.exit(cli.main(sys.argv[1:]))
"""
SOURCE = """
extern int table[8] ALIGNED;
const int scale[2] = {3, SCALE};
int f(int x) { return x * 10 + STEP; }
int g(void) { return table[0] + table[1]; }
int h(int i) { int unset; return scale[i] + (i > 1 ? unset : 0); }
"""
MACROS = ["-DSTEP=1", "-DSCALE=5", "-DALIGNED="]


def build(*words):
    """What was done, the messages, and the object."""
    Path("f.c").write_text(SOURCE)
    command = [sys.executable, "-c", WATCHED, "cc", "-march=rv32im", "-w", *MACROS, *words, "-c", "f.c"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return set(done.stdout.split()), done.stderr, Path("f.o").read_bytes()


@pytest.mark.parametrize(
    ("change", "redone"),
    [
        ("", ""),
        ("-ffunction-sections", ""),
        ("-DSTEP=2", "f"),
        ("-DALIGNED=__attribute__((weak))", "g"),
        ("--tune=ibex", "fgh"),
        ("-march=rv32im_zba", "fgh"),
    ],
)
def test_only_what_changed_is_compiled_again(monkeypatch, change, redone):
    assert build()[0] == {f"compiled:{name}" for name in "fgh"}
    done, *output = build(*change.split())
    assert done == {f"compiled:{name}" for name in redone}
    monkeypatch.setenv("RVOPT_CACHE", "")
    assert list(build(*change.split())[1:]) == output


def test_only_what_changed_is_proved_again():
    build()
    assert {"proved:f", "proved:g", "proved:h"} <= build("--verify")[0]
    assert build("--verify", "-DSTEP=2")[0] == {"compiled:f", "proved:f"}
    assert "proved:h" in build("--verify", "-DSCALE=6")[0]


def test_a_changed_tuning_file_is_seen():
    Path("core.toml").write_text("[latency]\nmultiply = 1\n")
    fast = build("-O2", "--tune=core.toml")[2]
    Path("core.toml").write_text("[latency]\nmultiply = 9\n")
    assert build("-O2", "--tune=core.toml")[2] != fast


def test_damaged_entries_cost_only_time():
    first = build()
    with sqlite3.connect(store.location()) as database:
        database.execute("UPDATE entries SET value = CAST(substr(value, 1, length(value) - 1) AS BLOB)")
    database.close()
    assert build() == first


@pytest.mark.parametrize(
    ("flags", "is_one"),
    [(" -j4 --jobserver-auth=3,4", True), ("k -j", True), ("s -j1", False), ("-- A=-j", False)],
)
def test_under_parallel_make_there_is_one_job(monkeypatch, flags, is_one):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {0, 1, 2})
    monkeypatch.setenv("MAKEFLAGS", flags)
    assert default_jobs() == (1 if is_one else 3)
