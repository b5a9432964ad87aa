"""With `reply = "agent"`: which of the outbox's new lines this run appended itself.

Other programs append too, and nothing in a line says who wrote it. In doubt a line is not the run's: its final message
is then sent as well, which is better than an answer that is lost.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from heartbeatd.mail.outbox import ForeignLine
from heartbeatd.store.files import open_to_read

Call = tuple[str, dict[str, Any]]

_READING_TOOLS = ("Read", "Grep", "Glob")
_READING_COMMAND = re.compile(
    r"\s*((cd|sleep)\b[^;&|>\n]*(;|&&|\n)\s*)*(cat|tail|head|grep|wc|ls|stat|jq|less|test)\b(?!.*(>>|\btee\b))",
    re.DOTALL,
)
_SCRIPT_BYTES = 64 * 1024
_WORDS_COMPARED = 30


def own_lines(lines: list[ForeignLine], calls: list[Call], route: str, workspace: Path) -> list[str]:
    """Their texts. A line is the run's if a call spelt it out; failing that, if a call may have written the outbox."""
    writing = [given for tool, given in calls if not _only_reads(tool, given)]
    spelt = _words(" ".join(str(value) for given in writing for value in given.values()))
    names_the_outbox = any("outbox" in text.lower() for given in writing for text in _texts_of(given, workspace))
    spelt_out = [line for line in lines if _is_spelt_in(spelt, line.content)]
    for_the_sender = [line for line in spelt_out or lines if route.endswith(f":{line.channel_id}")]
    if not names_the_outbox:
        # It may still have passed its words to a program that we cannot look into.
        return [line.content for line in for_the_sender if line in spelt_out]
    return [line.content for line in for_the_sender or spelt_out]


def _only_reads(tool: str, given: dict[str, Any]) -> bool:
    return tool in _READING_TOOLS or (tool == "Bash" and bool(_READING_COMMAND.match(str(given.get("command")))))


def _texts_of(given: dict[str, Any], workspace: Path) -> Iterator[str]:
    """A call's input, and the start of each script that its command names."""
    yield str(given)
    for word in str(given.get("command", "")).split()[:20]:
        with suppress(OSError, ValueError), open_to_read(workspace / word.strip("'\";")) as file:
            start = file.read(_SCRIPT_BYTES).decode(errors="replace")
            if start.startswith("#!") or word.endswith((".sh", ".py", ".js")):
                yield start


def _is_spelt_in(words: str, content: str) -> bool:
    starts = (_words(spelling).split()[:_WORDS_COMPARED] for spelling in (content, json.dumps(content)))
    return any(start and f" {' '.join(start)} " in words for start in starts)


def _words(text: str) -> str:
    """Quoting and escapes differ between a command and what it wrote, so only the words are compared."""
    return " " + " ".join(re.findall(r"\w+", re.sub(r"\\+[nrt]", " ", text))) + " "
