"""Telling the signs that belong to an address or a path, as in `/wiki/_drafts_/*`, from the Markdown around it."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

_PART = r"(?:(?!\]\()[^\s`<>|\"，。、：；！？（）「」])"
# Code, or a word. The folders of a Windows path may have spaces in their names.
_WORD = re.compile(
    rf"(?s)(?<![`\\])(`++).{{1,2000}}?\1|"
    rf"(?P<word>[*_~(\['“]{{0,4}}[A-Za-z]:\\(?:{_PART}|(?: [\w()]++){{1,3}}\\)*+|{_PART}++)"
)
_ADDRESS = re.compile(r"/|\w@\w|[\w*~]\.[A-Za-z]|^\W*+__\w+__")
_WINDOWS = re.compile(r"\b[A-Za-z]:\\|\\[^\W_]|^\.\.?\\|%\\")
_URL = re.compile(r"(?i)https?://")
_SIGN = re.compile(r"\\[^\w\s]|\\_|\*+|_+|~+|&")
_SIGN_IN_WINDOWS = re.compile(r"\\+|\*+|_+|~+")
_BEFORE = "*_~([{'“‘«"
_AFTER = "*_~)]}'”’».,:;!?…"


class _Sign(NamedTuple):
    """A run of signs that may be Markdown, or part of an address."""

    text: str
    start: int
    in_address: bool
    may_open: bool
    may_close: bool
    is_doubtful: bool  # It reads as well as a part of the address. Two such signs make no emphasis.


@lru_cache(maxsize=8)  # The parser asks at each sign of a paragraph.
def literal_signs(text: str) -> dict[int, str]:
    """The runs of signs that are part of an address, by where they start."""
    signs = [sign for word in _WORD.finditer(text) if word["word"] for sign in _signs_in(word[0], word.start())]
    emphasis = _paired(signs)
    return {sign.start: sign.text for sign in signs if sign.in_address and sign.start not in emphasis}


def paths_in(text: str) -> Iterator[re.Match[str]]:
    """The addresses that a chat does not make into links."""
    for word in _WORD.finditer(text):
        if word["word"] and (_ADDRESS.search(word[0]) or _WINDOWS.search(word[0])) and not _URL.search(word[0]):
            yield word


def _signs_in(word: str, offset: int) -> Iterator[_Sign]:
    url = _URL.search(word)
    is_windows = not url and bool(_WINDOWS.search(word))
    is_address = is_windows or bool(_ADDRESS.search(word))
    has_folders = is_windows or "/" in word
    first, last = len(word) - len(word.lstrip(_BEFORE)), len(word.rstrip(_AFTER))
    last_name = word[max(word.rfind("/"), word.rfind("\\")) + 1 :] if has_folders else ""
    for found in (_SIGN_IN_WINDOWS if is_windows else _SIGN).finditer(word):
        run, (start, end) = found[0], found.span()
        if run[0] == "\\" and not is_windows:
            continue  # An escape.
        before, after = word[start - 1 : start], word[end : end + 1]
        is_strong = run in ("**", "***", "~~")
        may_open = bool(after) and (start < first or (is_strong and not url))
        may_close = bool(before) and (end > last or is_strong)
        if run[0] in "\\&" or run == "~":
            may_open = may_close = False
        if run[0] == "_":
            # In `/a/_x_` the last sign answers the one in the name.
            may_close = may_close and not last_name.startswith(run)
            is_doubtful = (has_folders or run != "_") and not (may_open and (url or after == "/"))
        elif is_strong:
            is_doubtful = not (before.isalnum() or after.isalnum()) and bool({before, after} & {"/", "\\"})
            is_doubtful = is_doubtful or bool(url and start > url.start())
        else:
            is_doubtful = not (may_open and after.isalnum())
        yield _Sign(run, offset + start, is_address, may_open, may_close, is_address and is_doubtful)


def _paired(signs: list[_Sign]) -> set[int]:
    """Where the signs start that open and close emphasis."""
    paired: set[int] = set()
    opened: defaultdict[str, list[_Sign]] = defaultdict(list)
    closed_in_doubt: dict[str, int] = {}
    for sign in signs:
        waiting = opened[sign.text]
        if sign.may_close and waiting and not (sign.is_doubtful and waiting[-1].is_doubtful):
            paired |= {waiting.pop().start, sign.start}
            closed_in_doubt.pop(sign.text, None)
            if sign.is_doubtful:
                closed_in_doubt[sign.text] = sign.start
        elif sign.may_close and not sign.is_doubtful and not sign.may_open and sign.text in closed_in_doubt:
            # As in `*see /a/* first*`.
            paired.remove(closed_in_doubt.pop(sign.text))
            paired.add(sign.start)
        elif sign.may_open:
            waiting.append(sign)
    return paired
