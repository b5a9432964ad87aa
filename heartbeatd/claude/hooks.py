"""The hooks that a session is started with, and the daemon's end of them.

They are plain shell, so that one costs a few milliseconds. Each saves its input in the session's own folder and then
writes the file's name to a FIFO, which keeps events whole and in order. A hook that needs an answer waits on a FIFO.
A session writes only in the subfolder `drop`. It may have put anything there, so no link in it is followed.
"""

import asyncio
import json
import os
import re
import shlex
import shutil
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from heartbeatd.base.text import DAY, clip, decode, mended_json
from heartbeatd.claude.launch import DROP, SERVER, Launch
from heartbeatd.store.files import is_still_at, open_fifo, open_unlinked

# Claude Code's timers overflow at 24 days. A session that was parked this long is simply replaced.
_LONG_WAIT = 20 * DAY
_TICKET = re.compile(r"[A-Za-z]{1,40}\.[0-9]{1,10}")
_LARGEST_PAYLOAD = 64 * 1024 * 1024
_LONGEST_REASON = 5000  # However it is escaped, the answer then fits in a FIFO.
_PLUGINS_FOR_A_SCREEN = ("diff", "example-prompts", "promos", "terminal-progress", "tips", "title-mark", "verbs")
# What serves only a person at the keyboard. It takes about a tenth of a short session's processor time.
NOBODY_IS_TYPING = {
    "enabledPlugins": {f"cc-plugin-{name}@builtin": False for name in _PLUGINS_FOR_A_SCREEN},
    "disableDeepLinkRegistration": "disable",  # It would put a .desktop file in the user's home.
    "awaySummaryEnabled": False,
    "promptSuggestionEnabled": False,
    "spinnerTipsEnabled": False,
    "prefersReducedMotion": True,  # Halves the CPU that a parked session uses.
}


class Payload(msgspec.Struct):
    """The fields that we use, from any hook."""

    session_id: str = ""
    transcript_path: str = ""
    agent_id: str | None = None
    tool_name: str = ""
    tool_input: dict[str, Any] = {}
    tool_use_id: str = ""
    permission_suggestions: list[dict[str, Any]] | None = None
    last_assistant_message: str | None = None
    background_tasks: list[Any] | None = None
    error: Any = None
    notification_type: str = ""
    compact_summary: str = ""
    context_window: dict[str, Any] | None = None


class Unreadable(NamedTuple):
    """In place of a payload that arrived whole, and is not what we know."""

    why: str


# Gets the hook's name, its input (None if the hook could not save it), and a ticket with which to answer it.
Listener = Callable[[str, Payload | Unreadable | None, str], None]


class Hooks:
    """One session's folder: its settings, its brief, and the FIFOs of its hooks."""

    def __init__(self, folder: Path, launch: Launch, listener: Listener) -> None:
        self.folder = folder
        self.drop = folder / DROP
        self.brief = folder / "brief" / "brief.md"
        self.settings = folder / "settings.json"
        self._listener = listener
        self.brief.parent.mkdir(mode=0o700, parents=True)
        with ExitStack() as undo:
            undo.callback(shutil.rmtree, folder, ignore_errors=True)
            self.drop.mkdir(mode=0o700)
            self.settings.write_text(json.dumps(self._settings(launch)))
            if launch.own_tools:
                self.settings.with_name("mcp.json").write_text(json.dumps(_tool_pipe(self.drop)))
            self._bell = self._fifo("bell")
            undo.callback(os.close, self._bell)
            self._release = self._fifo("release")
            undo.pop_all()
        asyncio.get_running_loop().add_reader(self._bell, self.drain)

    def release(self, brief: str, files: Mapping[str, str]) -> None:
        for name, content in files.items():
            (self.brief.parent / name).write_bytes(content.encode())
        draft = self.folder / "draft"
        draft.write_bytes(brief.encode())
        draft.replace(self.brief)
        os.write(self._release, b"\n")

    def answer(self, ticket: str, allow: bool, why_not: str = "") -> None:
        decision = {"behavior": "allow"} if allow else {"behavior": "deny", "message": why_not[:_LONGEST_REASON]}
        self._reply_to(ticket, {"hookSpecificOutput": {"hookEventName": "PermissionRequest", "decision": decision}})

    def go_on(self, ticket: str) -> None:
        self._reply_to(ticket, {})

    def halt(self, ticket: str) -> None:
        """The model reads the reason, in the fork that carries on."""
        self._reply_to(ticket, {"continue": False, "stopReason": "paused for the user's new message; now carry on"})

    def advise(self, text: str) -> None:
        """Have the next tool call's result carry this text to the model."""
        with suppress(OSError):
            (self.folder / "draft").write_text(json.dumps(text))
            (self.folder / "draft").replace(self.drop / "advice")

    @property
    def is_intact(self) -> bool:
        """False once someone has deleted the folder, after which no hook can reach us."""
        return is_still_at(self.folder / "bell", self._bell) and self.drop.is_dir()

    @property
    def advice_is_pending(self) -> bool:
        return os.path.lexists(self.drop / "advice")

    def drain(self) -> None:
        with suppress(BlockingIOError):
            for ticket in decode(os.read(self._bell, 1 << 16)).split():
                if _TICKET.fullmatch(ticket):
                    self._listener(ticket.partition(".")[0], self._payload(self.drop / ticket), ticket)

    def close(self) -> None:
        asyncio.get_running_loop().remove_reader(self._bell)
        os.close(self._bell)
        os.close(self._release)
        with suppress(RecursionError):  # From folders that were nested a thousand deep.
            shutil.rmtree(self.folder, ignore_errors=True)

    def _reply_to(self, ticket: str, output: dict[str, Any]) -> None:
        with suppress(OSError), open(self.drop / f"{ticket}.answer", "r+b", buffering=0, opener=open_fifo) as fifo:
            fifo.write(json.dumps(output).encode() + b"\n")

    def _payload(self, path: Path) -> Payload | Unreadable | None:
        try:
            with open_unlinked(path) as file:
                path.unlink()
                if (size := os.fstat(file.fileno()).st_size) > _LARGEST_PAYLOAD:
                    return Unreadable(f"it has {size} bytes")
                data = file.read(size)
            try:
                return msgspec.json.decode(data, type=Payload)
            except (msgspec.DecodeError, UnicodeDecodeError):  # A text that was cut inside an emoji does this.
                return msgspec.json.decode(mended_json(data), type=Payload)
        except OSError:
            return None
        except (ValueError, RecursionError, msgspec.DecodeError) as error:
            return Unreadable(clip(str(error), 200))

    def _fifo(self, name: str) -> int:
        # Open at both ends, it never reads as closed while we live, and does at once when we die.
        os.mkfifo(self.folder / name, 0o600)
        return os.open(self.folder / name, os.O_RDWR | os.O_NONBLOCK)

    def _settings(self, launch: Launch) -> dict[str, Any]:
        def command(name: str, before: str = "", after: str = "") -> str:
            # `1<>` does not wait for a reader, so a hook does not hang when the daemon is gone.
            report = f'cat >"$d/{name}.$$" || rm -f "$d/{name}.$$"; echo {name}.$$ 1<>"$s/bell"'
            return "; ".join(filter(None, (f's={shlex.quote(str(self.folder))}; d="$s/{DROP}"', before, report, after)))

        def ask(name: str) -> str:
            answer = f'"$d/{name}.$$.answer"'
            wait = f'read -r line <&3; rm {answer}; printf %s "$line"'
            return command(name, before=f"mkfifo {answer}; exec 3<>{answer}", after=wait)

        def hook(script: str, timeout: int = 60, matcher: str = "") -> list[dict[str, Any]]:
            return [{"matcher": matcher, "hooks": [{"type": "command", "command": script, "timeout": timeout}]}]

        park = command("SessionStart", after='read -r _ <"$s/release"')
        assigned = f"test -e {shlex.quote(str(self.brief))}"
        guard = f"if {assigned}; then {command('UserPromptSubmit')}; else {command('Guard')}; false; fi || exit 2"
        advice = (
            'if test -e "$d/advice" && mv "$d/advice" "$d/advice.$$" 2>/dev/null; then printf \'{"hookSpecificOutput":'
            '{"hookEventName":"NAME","additionalContext":%s}}\' "$(cat "$d/advice.$$")"; fi'
        )
        # Any hook on a tool call costs about 12 ms, also an asynchronous or an HTTP one. The one before a call tells a
        # long build from a stall, and the one after it carries advice.
        after_tool = ("PostToolUse", "PostToolUseFailure")
        own_tools = [f"mcp__{SERVER}__{tool.name}" for tool in launch.own_tools]
        # These must not fail: status 2 from a Stop hook would send the agent back to work.
        plain = ("PreToolUse", "Stop", "StopFailure", "Notification", "PostCompact")
        return {
            "hooks": {
                # Only at start-up: SessionStart fires again after compaction.
                "SessionStart": hook(park, _LONG_WAIT, "startup|fork"),
                "UserPromptSubmit": hook(guard),
                "PermissionRequest": hook(ask("PermissionRequest"), _LONG_WAIT),
                **({"PostToolBatch": hook(ask("PostToolBatch"))} if launch.is_steerable else {}),
                **{name: hook(command(name, after=advice.replace("NAME", name))) for name in after_tool},
                **{name: hook(command(name, after="true")) for name in plain},
            },
            "statusLine": {"type": "command", "command": command("StatusLine")},
            "permissions": {
                "allow": [path_rule("Read", self.brief.parent / "**"), *own_tools, *launch.rules, *launch.claude.allow],
                "deny": launch.claude.deny,
            },
            "env": launch.insisted,
            # Before each WebFetch it would ask api.anthropic.com about the host. In a sandbox, `hosts` decides.
            **({"skipWebFetchPreflight": True} if launch.walls else {}),
            **NOBODY_IS_TYPING,
            "skipDangerousModePermissionPrompt": launch.claude.permission_mode == "bypassPermissions",
        }


def _tool_pipe(drop: Path) -> dict[str, Any]:
    """For `--mcp-config`. The pipe announces itself as a hook does. Without `alwaysLoad` the tools need a search."""
    pipe = (
        f"cd {shlex.quote(str(drop))} && mkfifo -m 600 Mcp.$$.in Mcp.$$.out && echo Mcp.$$ 1<>../bell || exit; "
        # The half that answers is the process that the client watches. So if either half dies, no call waits on.
        "exec 3<&0; cat <&3 >Mcp.$$.in 2>/dev/null & exec cat <Mcp.$$.out 3<&-"
    )
    return {"mcpServers": {SERVER: {"command": "/bin/sh", "args": ["-c", pipe], "alwaysLoad": True}}}


def path_rule(tool: str, path: Path) -> str:
    """Two leading slashes make the path absolute. It is a gitignore pattern, in a rule that has escapes of its own."""
    pattern = str(path).replace("\\", "\\" * 4).replace("[", r"\[").replace("]", r"\]")
    return f"{tool}(/{pattern})"
