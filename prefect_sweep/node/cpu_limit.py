"""Calls a function on a job's text in another process, and gives up on it after some CPU time.

Python's `re` can backtrack for hours, holds the interpreter's lock all the while, and cannot be
stopped from another thread. Parsing a huge JSON document is not much better. The `regex` package
has a time-out, but looks at it only every few hundred steps, each of which may scan a whole line:
on a line of 60 MB, a quarter of a second became 23. It also reads some patterns differently.

So the work goes to a child process, which sets a timer on its own CPU time before each call. The
kernel ends the child when that runs out, even if the driver has died, and a busy machine does not
make it run out sooner. A child is started at the first call, serves calls until it is ended, and
leaves when its input closes. It runs this file without `site`, so the functions that it calls may
import only the standard library and our modules that do the same.
"""

import atexit
import os
import pickle
import resource
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar, cast

T = TypeVar("T")

_MOST_MEMORY = 4 * 2**30
# A thread takes a child out of this list for the length of a call.
_idle: list[subprocess.Popen[bytes]] = []


class TooSlow(Exception):
    """The call used up its time."""


def call_within(seconds: float, function: Callable[..., T], *arguments: object) -> T:
    """Calls a function in a child process, and returns or raises what it does.

    Raises TooSlow once it has used `seconds` of CPU time. The function, its arguments and its
    result must be picklable.
    """
    child = _take_child()
    assert child.stdin
    assert child.stdout
    try:
        pickle.dump((seconds, function, arguments), child.stdin)
        child.stdin.flush()
        result, error = pickle.load(child.stdout)
    except (EOFError, BrokenPipeError, pickle.UnpicklingError):
        if (status := _end(child)) == -signal.SIGPROF:
            raise TooSlow from None
        raise ChildProcessError(f"the process that reads it ended with status {status}") from None
    except BaseException:
        _end(child)
        raise
    _idle.append(child)
    if error:
        raise error
    return cast(T, result)


def _take_child() -> subprocess.Popen[bytes]:
    """Returns an idle child that is still alive, or starts a new one."""
    with suppress(IndexError):
        child = _idle.pop()
        if child.poll() is None:
            return child
        _end(child)
    return subprocess.Popen(
        [sys.executable, "-I", "-S", __file__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,  # Ctrl-C is for the driver
    )


def _end(child: subprocess.Popen[bytes]) -> int:
    """Kills a child if it still runs, and returns its exit status."""
    child.kill()
    with suppress(BrokenPipeError), child:  # closes its pipes
        pass
    return child.wait()


def _end_idle_children() -> None:
    while _idle:
        _end(_idle.pop())


def _serve() -> None:
    """The child's main loop: reads pickled calls and writes their answers, until input ends."""
    sys.path.append(str(Path(__file__).parents[2]))
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    with suppress(ValueError):  # the site's own limit is lower
        resource.setrlimit(resource.RLIMIT_AS, (_MOST_MEMORY, _MOST_MEMORY))
    with suppress(EOFError):
        while True:
            pickle.dump(_answer(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
            sys.stdout.buffer.flush()


def _answer(
    seconds: float, function: Callable[..., object], arguments: tuple[object, ...]
) -> tuple[object, Exception | None]:
    """Returns a call's result and its error. The timer kills this process if it takes too long."""
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        return function(*arguments), None
    except Exception as error:
        return None, error
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


atexit.register(_end_idle_children)
os.register_at_fork(after_in_child=_idle.clear)

if __name__ == "__main__":
    _serve()
