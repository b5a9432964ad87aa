"""The memory as an extraction uses it: it sees what is known, and adds only new, unpinned notes with their source."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, zip_longest

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.base.paths import AgentPaths
from heartbeatd.base.text import head, one_line
from heartbeatd.config.agent import Settings
from heartbeatd.plugins.extraction.state import Stretch
from heartbeatd.plugins.memory import entries, files, index_file, state
from heartbeatd.plugins.memory.files import Folder
from heartbeatd.plugins.memory.recall import Memory

_ROOM_FOR_NOTES = 5000
_ROOM_FOR_THE_USER = 1500
_HITS_FOR_A_MESSAGE = 3
_BOOKKEEPING = re.compile(r"^\W*\d{4}-\d\d-\d\d\W*(?:Noted: )?|\((?:source: [^()]*|corrects \w+|again)\)")


class Notebook:
    """Its methods read files of any size, so they belong in a worker.

    It searches by words alone: a message needs that worker too, and would have to wait while a model loads.
    """

    def __init__(self, paths: AgentPaths, settings: Settings) -> None:
        self._paths = paths
        self._settings = settings
        self._memory = Memory(paths, settings)
        self._folder = Folder.of(paths, settings)

    def about_the_user(self) -> str:
        return head("\n".join(self._lines_of(files.USER)).strip(), _ROOM_FOR_THE_USER)

    def known(self, said: Sequence[str]) -> str:
        """First the entries that match each message best, and then the newest of MEMORY.md, as many as fit."""
        found = [self._memory.search_with(None, text, _HITS_FOR_A_MESSAGE).hits for text in said if text.strip()]
        # The logs quote messages and summaries, which would make all that was just said seem known.
        hits = [hit for hit in chain(*zip_longest(*found)) if hit and not hit.text.startswith(">")]
        lines: dict[str, str] = {}
        room = _ROOM_FOR_NOTES
        for id, text, pinned in chain(((hit.id, hit.text, hit.pinned) for hit in hits), self._newest()):
            line = f"- (id {id}{', pinned' if pinned else ''}) {one_line(text, 400)}"
            if id not in lines:
                if (room := room - len(line.encode()) - 1) < 0:
                    break
                lines[id] = line
        return "\n".join(lines.values())

    def add(self, text: str, corrects: str, facts: Sequence[Sequence[str]], stretch: Stretch) -> str | None:
        """The new entry's id, or None if the memory has these words already."""
        if not (text := " ".join(text.split())):
            raise HeartbeatError("Not saved: the text is empty")
        if not corrects and any(gist(hit.text) == gist(text) for hit in self._memory.search_with(None, text).hits):
            return None
        if corrects and self._memory.to_correct(corrects.strip().lower()).pinned:  # A correction would inherit that.
            raise HeartbeatError(f"Not saved: {corrects} is pinned, and stays. Save the note without `corrects`")
        if not _is_plain(text):
            text = f"Noted: {text}"  # An entry that opens with "Always" or "Never" is pinned by that.
        if not _is_plain(" ".join([text, *chain(*facts)])):
            raise HeartbeatError("Not saved: a note cannot hold a pin, a comment or `(corrects …)`. Use plain words")
        return self._memory.add(f"{text} {self._source_of(stretch)}", corrects, facts=facts)

    def _source_of(self, stretch: Stretch) -> str:
        kind, name = ("thread", stretch.thread) if stretch.thread else ("message", stretch.turns[0].id)
        where = kind + " " + re.sub(r"[^\w:./-]+", "-", name[:80])  # A sender chose it.
        return f"(source: {where if _is_plain(where) else f'a {kind}'}, {self._settings.day(stretch.last_at)})"

    def _newest(self) -> Iterator[tuple[str, str, bool]]:
        notes = [note for note in entries.notes(self._lines_of(files.MEMORY)) if not note.block.level]
        hidden = index_file.using(state.cache_file(self._paths), self._folder, lambda found: found.corrections())
        for note in reversed(notes):
            for text in entries.pieces(note):
                if (id := entries.id_of(text)) not in hidden:
                    yield id, text, note.pinned

    def _lines_of(self, name: str) -> list[str]:
        return files.read_lines(self._folder.file(name), self._folder.fence)


def gist(text: str) -> str:
    """The same for two entries that differ only in case, punctuation, date and source."""
    return " ".join(re.findall(r"\w+", _BOOKKEEPING.sub("", text).casefold()))


def _is_plain(text: str) -> bool:
    """Whether an entry with these words would pin, replace and hide nothing."""
    note = entries.notes([f"- 2000-01-01: {' '.join(text.split())}"])[0]
    return not (note.pinned or entries.corrected_by(note) or "<!--" in text)
