"""A unit's EnvironmentFile=, read as systemd reads it. What is said about one never quotes it: it holds secrets."""

import codecs
import re
from collections.abc import Iterator
from glob import glob
from pathlib import Path
from typing import NamedTuple

from heartbeatd.store.files import read_regular

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_QUOTED = re.compile(r"""[ \t]*(?:'(?P<single>[^']*)'?|"(?P<double>(?:[^"\\]|\\.?)*)"?)""", re.DOTALL)
_TO_END_OF_LINE = r"(?:[^\\\r\n]|\\.?)*"  # Or of a later one, after a backslash.
# Quotes count only at the start of a value, and straight after other quotes.
_ASSIGNMENT = rf"(?P<name>[^ \t\r\n][^=\r\n]*)(?:=(?P<quoted>(?:{_QUOTED.pattern})*)[ \t]*(?P<bare>{_TO_END_OF_LINE}))?"
_LINE_END = re.compile(r"\r\n|\r|\n")
_NONCHARACTERS = "".join(chr(plane + last) for plane in range(0, 0x110000, 0x10000) for last in (0xFFFE, 0xFFFF))
_NOT_TEXT = re.compile(f"[\ud800-\udfff\ufdd0-\ufdef{_NONCHARACTERS}]")
_COMMENTS_STOP_CONTINUING = 254


class Fault(NamedTuple):
    """Something that systemd does not take as it was meant."""

    text: str
    fix: str
    line: int = 0  # 0 if the whole file is lost.


class EnvFile:
    """The variables that systemd takes from some text, and what it leaves out."""

    def __init__(self, path: Path, data: bytes) -> None:
        self.path = path
        self.variables: dict[str, str] = {}
        self.faults: list[Fault] = []
        self.doubts: list[Fault] = []  # The variable is set, but perhaps to more than was meant.
        self._text = data.decode(errors="surrogateescape")
        if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            self._lose_all("line 1 shows that it is UTF-16", "save it as UTF-8 without a byte-order mark")
        elif "\0" in self._text:
            self._lose_all(f"line {self._line_at(self._text.index(chr(0)))} has a NUL byte", "save it as plain UTF-8")
        else:
            self._parse()

    @classmethod
    def read(cls, path: Path) -> "EnvFile":
        try:
            return cls(path, read_regular(path))
        except OSError as error:
            empty = cls(path, b"")
            if not isinstance(error, FileNotFoundError):
                empty.faults.append(Fault(f"{path} cannot be read: {error.strerror}", "make it a file that you own"))
            return empty

    def why_unset(self, name: str) -> str:
        """Why a process that should have this variable from the file lacks it."""
        if name in self.variables:
            return f"{self.path} has it, but systemd reads that file only when it starts the unit"
        meant = re.compile(rf"\ufeff?\s*(\w+\s+)?{re.escape(name)}\s*[=:]")
        lines = [number for number, line in enumerate(_LINE_END.split(self._text), 1) if meant.match(line)]
        if faults := [fault for fault in self.faults if fault.line in (0, *lines)]:
            return f"{faults[0].text}; {faults[0].fix}"
        if lines:
            return (
                f"systemd takes line {lines[0]} of {self.path} as part of an earlier one; "
                "look above it for an open quote, or a backslash at the end of a line"
            )
        return "; ".join([f"{self.path} does not set it", *(fault.text for fault in self.faults[:3])])

    def _parse(self) -> None:
        for entry in self._entries():
            if entry["comment"]:
                self._check_comment(entry)
                continue
            name = entry["name"].rstrip(" \t")
            value = _unquote(entry["quoted"] or "") + _unescape(entry["bare"] or "")
            if entry["bare"] is None:
                self._lose_line(entry.start(), "it is not NAME=value", "correct it, or start it with #")
            elif _NOT_TEXT.search(f"{name}={value}"):
                self._lose_all(f"line {self._line_at(entry.start())} is not UTF-8", "save it as UTF-8")
                return
            elif _NAME.fullmatch(name):
                self.variables[name] = value
                self._check_quotes(entry)
                self._check_remark(entry)
            else:
                self._lose_line(entry.start(), *_objection_to(name))

    def _entries(self) -> Iterator[re.Match[str]]:
        rest_of_comment = _TO_END_OF_LINE if _comments_continue() else r"[^\r\n]*"
        return re.finditer(f"(?P<comment>[#;]{rest_of_comment})|{_ASSIGNMENT}", self._text, re.DOTALL)

    def _check_comment(self, entry: re.Match[str]) -> None:
        if swallowed := re.search(r"\n[ \t]*\w+[ \t]*=", entry[0]):
            why = "the comment above it ends in a backslash"
            self._lose_line(entry.start() + swallowed.end(), why, "remove the backslash")

    def _check_quotes(self, entry: re.Match[str]) -> None:
        for part in _QUOTED.finditer(entry["quoted"]):
            is_open = part.end() in (part.end("single"), part.end("double"))
            if is_open and _LINE_END.search(part[0].rstrip()):
                line = self._line_at(entry.start())
                text = f"systemd takes all that follows line {line} of {self.path} as its value: a quote is left open"
                self.faults.append(Fault(text, "close the quote", line))

    def _check_remark(self, entry: re.Match[str]) -> None:
        if entry["bare"] and re.search(r"[ \t]#", self._text[entry.end("quoted") : entry.end()]):
            line = self._line_at(entry.start())
            text = f"systemd takes the # on line {line} of {self.path}, and what follows it, as part of the value"
            self.doubts.append(Fault(text, "give a comment a line of its own, or put the whole value in quotes", line))

    def _lose_line(self, offset: int, why: str, fix: str) -> None:
        line = self._line_at(offset)
        self.faults.append(Fault(f"systemd ignores line {line} of {self.path}: {why}", fix, line))

    def _lose_all(self, why: str, fix: str) -> None:
        self.variables = {}
        self.faults = [Fault(f"systemd ignores all of {self.path}: {why}", fix)]

    def _line_at(self, offset: int) -> int:
        return len(_LINE_END.findall(self._text, 0, offset)) + 1


def _objection_to(name: str) -> tuple[str, str]:
    if name.startswith("\ufeff"):
        return "it starts with a byte-order mark (BOM)", "save the file as UTF-8 without one"
    if re.match(r"export\s", name):
        return "it starts with `export`", "remove that word"
    return "its name is not valid", "use only A to Z, a to z, digits and _ before the =, and no digit first"


def _unquote(quoted: str) -> str:
    parts = _QUOTED.findall(quoted)
    return "".join(single + re.sub(r'\\(?:(["\\`$])|\n|\Z)', r"\1", double) for single, double in parts)


def _unescape(bare: str) -> str:
    """Blanks at the end are dropped, unless they are escaped."""
    return re.sub(r"\\(?:[\r\n]|(.?))|[ \t]+\Z", r"\1", bare)


def _comments_continue() -> bool:
    """Older systemd continues a comment after a backslash. Its library's name gives the version, with no process."""
    folders = "/usr/lib*/systemd", "/usr/lib/*-linux-*/systemd"
    libraries = " ".join(path for folder in folders for path in glob(f"{folder}/libsystemd-shared-*.so"))
    versions = [int(version) for version in re.findall(r"shared-(\d+)", libraries)]
    return max(versions, default=_COMMENTS_STOP_CONTINUING) < _COMMENTS_STOP_CONTINUING
