"""A process whose output is read up to a deadline, and which does not outlive its `with`."""

import os
import select
import signal
import subprocess
import time
from collections.abc import Iterator
from typing import IO


class Child:
    """`end` is a time.monotonic(), and may be moved. Past it, reading raises TimeoutError."""

    def __init__(
        self,
        command: list[str],
        environment: dict[str, str],
        end: float,
        output: IO[str] | int = subprocess.PIPE,
    ) -> None:
        self.end = end
        # A group of its own lets one signal end it together with what it started.
        self.process = subprocess.Popen(
            command,
            env=os.environ | environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )

    def __enter__(self) -> "Child":
        return self

    def __exit__(self, *_: object) -> None:
        if self.process.returncode is None:
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        if self.process.stdout:
            self.process.stdout.close()

    def seconds_left(self) -> float:
        return max(self.end - time.monotonic(), 0)

    def lines(self) -> Iterator[str]:
        assert self.process.stdout
        pipe, rest = self.process.stdout.fileno(), b""
        while self.seconds_left() and select.select([pipe], [], [], self.seconds_left())[0]:
            if not (data := os.read(pipe, 1 << 16)):
                yield from rest.decode(errors="replace").splitlines()
                return
            whole, _, rest = (rest + data).rpartition(b"\n")
            yield from whole.decode(errors="replace").splitlines()
        raise TimeoutError

    def status(self) -> int:
        try:
            return self.process.wait(self.seconds_left())
        except subprocess.TimeoutExpired:
            raise TimeoutError from None


def run(
    command: list[str], environment: dict[str, str], end: float
) -> tuple[int | None, list[str]]:
    """The exit status, which is None if the time ran out, and the lines of output."""
    output: list[str] = []
    try:
        with Child(command, environment, end) as child:
            output.extend(child.lines())
            return child.status(), output
    except TimeoutError:
        return None, output
    except OSError as error:
        return 127, [str(error)]


def ending(status: int | None) -> str:
    if status is None:
        return "ran out of time"
    return f"ended with status {status}" if status >= 0 else f"ended: {signal.strsignal(-status)}"
