"""rvopt as a process, and as a library in someone else's program."""

import os
import select
import signal
import subprocess
import sys

import pytest

from benchmarks.suites import random_module
from tests.support import tools

CUSTOM = tools.ROOT / "benchmarks/corpus/rules/custom.toml"

WORKERS = """
import os, time
from rvopt.support.workers import run_all
def task():
    os.write(1, b"%d\\n" % os.getpid())
    time.sleep(600)
run_all([task, task], 2)
"""


def host(script):
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_workers_end_with_their_parent(how):
    with subprocess.Popen([sys.executable, "-c", WORKERS], stdout=subprocess.PIPE) as parent:
        workers = [int(parent.stdout.readline()) for _ in range(2)]
        parent.send_signal(how)
        have_ended = select.select([parent.stdout], [], [], 60)[0]  # The pipe closes with the last of them.
        for worker in [] if have_ended else workers:
            os.kill(worker, signal.SIGKILL)
        assert have_ended


def test_the_host_may_ignore_its_children():
    said = host("""
import signal, rvopt
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
ir = "define i32 @f(i32 %x) {\\n %y = add i32 %x, 1\\n ret i32 %y\\n}"
print(rvopt.compile_ir(ir, rvopt.Settings(jobs=2)).functions[0].instructions[0])
try:
    rvopt.compile_ir("define oops")
except rvopt.InputError as error:
    print(str(error).splitlines()[0])
""")
    assert said.splitlines() == ["addi a0, a0, 1", "<ir>:1:8: expected type"]


@pytest.mark.parametrize("host_goes_first", [True, False])
def test_the_host_keeps_its_environment_and_its_solver_threads(host_goes_first):
    said = host(f"""
import os, highspy, rvopt
from rvopt.rewrite import ilp
def solve():
    solver = highspy.Highs()
    solver.silent()
    solver.setOptionValue("threads", 3)
    solver.addVars(1, [0.0], [1.0])
    assert solver.run() == highspy.HighsStatus.kOk
ends, own = [], ilp._Program.solve
ilp._Program.solve = lambda program: ends.append(own(program)) or ends[-1]
before = dict(os.environ)
if {host_goes_first}:
    solve()
rvopt.compile_expression("x * 10 + y", rvopt.Settings(level=3))
print(dict(os.environ) == before, ends[0][1])
solve()
""")
    assert said == "True True\n"


STEALING = """
import os, sys, time
from functools import partial
from pathlib import Path
from rvopt.support.stealing import share
from rvopt.support.workers import run_all
def call(number):
    Path(FOLDER, str(os.getpid())).touch()
    for _ in range(6000):  # Until a second process has taken a call.
        if len(os.listdir(FOLDER)) < 2:
            time.sleep(0.01)
    return 100 // (number - FAILING)
try:
    print(run_all([lambda: share([partial(call, n) for n in range(1, 5)]), list], 2), len(os.listdir(FOLDER)))
except RuntimeError as error:
    print(error)
"""


@pytest.mark.parametrize(
    ("failing", "expected"),
    [(0, "[[100, 50, 33, 25], []] 2"), (1, "ZeroDivisionError"), (4, "ZeroDivisionError")],
)
def test_an_idle_worker_takes_calls_from_a_busy_one(tmp_path, failing, expected):
    assert host(f"FOLDER, FAILING = {str(tmp_path)!r}, {failing}{STEALING}").startswith(expected)


def test_a_large_function_gives_the_same_bytes_in_several_processes(tmp_path):
    (tmp_path / "f.ll").write_text(random_module(1, 1500))
    (tmp_path / "a.rules").write_text("rule mine: (x | y) - (x & y) => x ^ y\n")
    words = (
        f"['compile', '{tmp_path}/f.ll', '-O1', '--isa', '{CUSTOM}', '--rules', '{tmp_path}/a.rules', '-j'"
    )
    script = (
        "import os\nos.environ['RVOPT_CACHE'] = ''\nfrom rvopt.cli import main\nassert not main(%s, '%d'])"
    )
    assert host(script % (words, 1)) == host(script % (words, 3))
