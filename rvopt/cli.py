"""The `rvopt` command. Each subcommand is a module of `rvopt.commands` with a `main(arguments) -> status`."""

from __future__ import annotations

import atexit
import gc
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module

from rvopt import __version__
from rvopt.commands import BAD_INPUT, DONE, INTERNAL_ERROR, REFUTED, UNDECIDED
from rvopt.errors import InputError, RefutedError, UndecidedError
from rvopt.support.workers import skip_egglog_front_end

_COMMANDS = {
    "compile": "compile LLVM IR, C or an expression to RISC-V",
    "verify-rules": "prove the built-in rules, or those in files",
    "check": "prove that an object file computes what its source does",
    "compare": "rank functions by what rvopt saves over another compiler",
    "cc": "stand in for clang in a build",
}
_LISTED = "\n".join(f"  {name:<14}{summary}" for name, summary in _COMMANDS.items())
_HELP = f"""\
usage: rvopt COMMAND [ARGUMENTS]

A superoptimizing instruction selector for RISC-V, with every rule proved by Z3.

commands:
{_LISTED}

`rvopt COMMAND --help` describes each, and `rvopt --version` gives the version.
Exit status: 0 done or proved, 1 refuted, 2 bad or unsupported input, 3 undecided.

example:
  rvopt compile -e 'u32 x: x / 10' --march rv32im"""


def main(arguments: Sequence[str] | None = None) -> int:
    if arguments is None:
        gc.set_threshold(200_000, 20, 100)  # Compiling makes many objects and few cycles.
        atexit.register(gc.freeze)  # Python would search them all several times as it ends.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # numpy would start threads that nothing uses.
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If it is ignored, every child seems to succeed.
        skip_egglog_front_end()
    try:
        return _run(list(sys.argv[1:] if arguments is None else arguments))
    except (InputError, RefutedError, UndecidedError) as error:
        print(f"rvopt: error: {error}", file=sys.stderr)
        return (
            BAD_INPUT
            if isinstance(error, InputError)
            else REFUTED
            if isinstance(error, RefutedError)
            else UNDECIDED
        )
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes it again at exit.
        return 128 + signal.SIGPIPE
    except Exception as error:
        if os.environ.get("RVOPT_DEBUG"):
            sys.excepthook(type(error), error, error.__traceback__)
        else:
            print(f"rvopt: internal error: {error!r}\nRVOPT_DEBUG=1 shows where.", file=sys.stderr)
        return INTERNAL_ERROR


def cc_main() -> int:
    """`rvopt-cc`, for tools that take a compiler's name as one word."""
    sys.argv.insert(1, "cc")
    return main()


def _run(arguments: list[str]) -> int:
    if not arguments:
        print(_HELP, file=sys.stderr)
        return BAD_INPUT
    command, *rest = arguments
    if command in ("-h", "--help", "help", "--version"):
        print(f"rvopt {__version__}" if command == "--version" else _HELP)
        return DONE
    if command not in _COMMANDS:
        raise InputError(f"unknown command '{command}': use {', '.join(_COMMANDS)}")
    status: int = import_module(f"rvopt.commands.{command.replace('-', '_')}").main(rest)
    return status
