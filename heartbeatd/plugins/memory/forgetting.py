"""Taking an entry out of a memory file for good. Every other line keeps its bytes."""

from pathlib import Path

from heartbeatd.plugins.memory import entries, files, rewriting
from heartbeatd.plugins.memory.files import Folder


def remove(id: str, path: Path, folder: Folder) -> None:
    with rewriting.real_place(path, folder.fence) as place:
        rewriting.carry_over(place, folder)
        rewriting.wait_for_writers(place, folder.fence)
        data = files.read_bytes(place, folder.fence)
        try:
            kept = without(id, data)
        except UnicodeError:
            raise OSError(f"{path} starts as UTF-16 but does not go on so; save it anew") from None
        rewriting.swap(place, folder.fence, data, kept)
        rewriting.carry_over(place, folder)


def without(id: str, data: bytes) -> bytes:
    file = rewriting.Lines(data)
    lines = list(file.all)
    for note in reversed(entries.leaves(entries.notes(files.lines_of(data)))):
        if id in map(entries.id_of, entries.pieces(note)):
            marks = "".join(f" (corrects {old})" for old in entries.corrected_by(note))
            newline = "\r\n" if lines[0].endswith(b"\r\n") else "\n"
            stand_in = f"{entries.FORGOTTEN}{marks} -->{newline}".encode()
            lines[note.block.start : note.block.end] = [stand_in] if marks else []
    return file.joined(lines)
