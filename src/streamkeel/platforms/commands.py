"""Running a person's command, with a server beside it for as long as it lives.

On POSIX the server moves to the background and this process becomes the command. So the
terminal, job control, every signal and the exit status are the command's own, with
nothing to pass on or imitate.

On Windows no process can become another. There this one serves, and the command is its
child on the same console.
"""

import os
import pickle
import shutil
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import NamedTuple, NoReturn

from streamkeel.platforms import signals


class Post(NamedTuple):
    """Where the server serves, and for whom."""

    listener: socket.socket
    log: int  # a descriptor
    pid: int  # the command's
    is_alive: Callable[[], bool]


# It returns once the command has ended. It can be pickled.
Companion = Callable[[Post], None]

if sys.platform == "win32":
    from streamkeel.platforms import batch_files, windows_api

    def is_on_path(program: str) -> bool:
        return batch_files.find(program, os.environ) is not None

    def run_with(
        serve: Companion,
        listener: socket.socket,
        log: int,
        command: list[str],
        env: Mapping[str, str],
    ) -> int:
        """The status to exit with. Raises an `OSError` if the command cannot run."""
        start = batch_files.start_of(command, env)
        for number in signals.STOP:  # the console sends them to the command as well
            signal.signal(number, signal.SIG_IGN)
        with (
            subprocess.Popen(
                start.line, executable=start.program, env=start.env, close_fds=False
            ) as child,
            windows_api.dies_with_us(child.pid),
        ):
            serve(Post(listener, log, child.pid, lambda: child.poll() is None))
            child.wait()  # if the server has failed
        # Such as 0xC000013A, after Ctrl-C. `sys.exit` takes a signed number.
        return int.from_bytes(child.returncode.to_bytes(4), signed=True)

else:
    # macOS's own libraries, for names, certificates and SQLite, may crash in a fork.
    _FORKS_MUST_EXEC = sys.platform == "darwin"
    # -P, or a module in the agent's working folder could stand in for one of ours.
    _NEW_PYTHON = (sys.executable, "-P", "-m", __name__)

    def is_on_path(program: str) -> bool:
        return shutil.which(program) is not None

    def run_with(
        serve: Companion,
        listener: socket.socket,
        log: int,
        command: list[str],
        env: Mapping[str, str],
    ) -> int:
        """It never returns. Raises an `OSError` if the command cannot run."""
        pid = os.getpid()
        if child := os.fork():
            with suppress(ChildProcessError):  # our parent may have SIGCHLD ignored
                os.waitpid(child, 0)
        else:
            _serve_detached(serve, listener, log, pid)
        # Python ignores these signals, and the command would inherit that.
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        os.execvpe(command[0], command, env)

    def _serve_detached(
        serve: Companion, listener: socket.socket, log: int, pid: int
    ) -> NoReturn:
        """As a grandchild in a new session.

        So no Ctrl-C reaches it, and the command has no child to wait for.
        """
        try:
            os.setsid()
            if _FORKS_MUST_EXEC:
                _start_new_python(serve, listener, log, pid)
            elif os.fork() == 0:
                _keep_only(listener, log)
                _serve(serve, listener, pid)
        finally:
            os._exit(0)

    def _keep_only(listener: socket.socket, log: int) -> None:
        """The command's pipes end for their reader only when every holder lets go."""
        os.dup2(log, 2)
        null = os.open(os.devnull, os.O_RDWR)
        for descriptor in (0, 1):
            os.dup2(null, descriptor)
        os.closerange(3, listener.fileno())
        os.closerange(listener.fileno() + 1, os.sysconf("SC_OPEN_MAX"))

    def _start_new_python(
        serve: Companion, listener: socket.socket, log: int, pid: int
    ) -> None:
        process = subprocess.Popen(
            _NEW_PYTHON,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=log,
            pass_fds=[listener.fileno()],
        )
        assert process.stdin
        with process.stdin:
            pickle.dump((serve, listener.fileno(), pid), process.stdin)

    def _serve_as_new_python() -> None:
        serve, descriptor, pid = pickle.load(sys.stdin.buffer)
        _serve(serve, socket.socket(fileno=descriptor), pid)

    def _serve(serve: Companion, listener: socket.socket, pid: int) -> None:
        serve(Post(listener, 2, pid, partial(_is_alive, pid)))

    def _is_alive(pid: int) -> bool:
        try:
            os.kill(pid, 0)
        except OSError as error:
            return isinstance(error, PermissionError)  # it changed its user, as sudo
        return True

    if __name__ == "__main__":
        _serve_as_new_python()
