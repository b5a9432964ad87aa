"""Runs the `[voice]` command, which prints what a voice note says."""

import asyncio
import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.base.text import decode, one_line
from heartbeatd.config.gateway import Voice
from heartbeatd.config.reach import fences_of_all, objection_to_running
from heartbeatd.gateway.secrets import redact

_LONGEST_TRANSCRIPT = 256 * 1024
_ERRORS_KEPT = 4096
_TIME_FOR_THE_LAST_OUTPUT = 1
_SILENCE = "[BLANK_AUDIO]"  # As whisper.cpp prints it.
# A secret can be in a variable of any name, so only these are passed on.
_PASSED_ON = ("PATH", "HOME", "USER", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "TMPDIR", "XDG_CACHE_HOME", "LD_LIBRARY_PATH")


class NoTranscript(HeartbeatError):
    """Its text is the cause, for the sender."""


def objection_to(voice: Voice) -> str:
    """It runs outside every sandbox, so no confined agent may have a say in it."""
    why = objection_to_running(voice.command_for(Path("note")), Path.home(), fences_of_all())
    return why and f"the [voice] command is not run, since {why}"


class _Output(asyncio.SubprocessProtocol):
    """What a command prints, within limits."""

    def __init__(self) -> None:
        self.text = b""
        self.errors = b""
        self.is_over = asyncio.Event()  # It has exited, or printed too much.
        self.is_read = asyncio.Event()

    def pipe_data_received(self, fd: int, data: bytes | str) -> None:
        assert isinstance(data, bytes)
        if fd != 1:
            self.errors = (self.errors + data)[-_ERRORS_KEPT:]
        elif len(self.text) <= _LONGEST_TRANSCRIPT:
            self.text += data
        else:
            self.is_over.set()

    def process_exited(self) -> None:
        self.is_over.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.is_read.set()


class Transcriber:
    """Runs a few commands at a time. The time limit starts with a note's turn."""

    def __init__(self, settings: Voice) -> None:
        self._settings = settings
        self._turns = asyncio.Semaphore(settings.at_once)

    async def transcript_of(self, file: Path) -> str:
        async with self._turns:
            if why := objection_to(self._settings):
                raise NoTranscript(f"{why}. Move it out of there")
            status, output = await self._run(self._settings.command_for(file))
        if len(output.text) > _LONGEST_TRANSCRIPT:
            raise NoTranscript(f"the [voice] command printed more than {_LONGEST_TRANSCRIPT // 1024} KB")
        if not status and (text := decode(output.text).replace(_SILENCE, "").strip()):
            return text
        if not status:
            how = "printed no words"
        else:
            how = f"failed with status {status}" if status > 0 else f"was ended by signal {-status}"
        last_lines = " ".join(redact(decode(output.errors)).strip().splitlines()[-2:])
        raise NoTranscript(f"the [voice] command {how}" + (f": {one_line(last_lines, 300)}" if last_lines else ""))

    async def _run(self, argv: list[str]) -> tuple[int | None, _Output]:
        environment = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
        try:
            process, output = await asyncio.get_running_loop().subprocess_exec(
                _Output, *argv, stdin=subprocess.DEVNULL, env=environment, cwd=Path.home(), start_new_session=True
            )
        except (OSError, ValueError) as error:
            why = getattr(error, "strerror", error)
            raise NoTranscript(f"the [voice] command {argv[0]} cannot be started: {why}") from None
        try:
            await asyncio.wait_for(output.is_over.wait(), self._settings.timeout)
        except TimeoutError:
            raise NoTranscript(f"it timed out after {self._settings.timeout} ([voice] timeout)") from None
        finally:
            with suppress(ProcessLookupError, PermissionError):  # With whatever it started.
                os.killpg(process.get_pid(), signal.SIGKILL)
            with suppress(TimeoutError):
                await asyncio.wait_for(output.is_read.wait(), _TIME_FOR_THE_LAST_OUTPUT)
            process.close()
        return process.get_returncode(), output
