"""rvopt as a process, and as a library in someone else's program."""

import os
import select
import signal
import subprocess
import sys

import pytest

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
