"""Recognising that a shell command named a program which cannot be run. No I/O."""

import os
import re
from collections.abc import Iterator
from itertools import dropwhile

# Each shell and wrapper has its own wording, in the user's language. So they are made to say it, and it is learnt.
PROVOKE_COMPLAINTS = """\
for name in heartbeatd-absent /heartbeatd-absent /dev/null /dev; do
    for shell in /bin/sh bash; do "$shell" -c "$name; :" heartbeatd-shell; done
    for wrapper in env nice nohup xargs 'timeout 9'; do $wrapper "$name"; done
done
"""
LIST_MISSING = """\
for name; do
    case $name in
        */*) test -f "$name" && test -x "$name" ;;
        *) command -v "$name" >/dev/null ;;
    esac || echo "$name"
done
"""
_SAMPLE_NAME = re.compile(r"/?heartbeatd-absent|/dev(?:/null)?")
_LONGEST_COMPLAINT = 1000

_SUBSTITUTION = r"\$\(([^()]*)\)"
_WORD = rf"""(?:\\.|'[^']*'|"(?:{_SUBSTITUTION}|\\.|[^"\\])*+"|{_SUBSTITUTION}|[<>]&|[^\s;&|()'"\\])+"""
_TOKEN = re.compile(rf"\#[^\n]*|(?P<word>{_WORD})|[;&|()\n]", re.DOTALL)
_BEFORE_THE_PROGRAM = re.compile(r"\w+=.*|[!{]|\\\n|while|until|do|if|env|exec|nice|nohup|timeout|[\d.]+[smh]?", re.S)
_PLAIN_NAME = re.compile(r"[\w./~][\w./+-]*")
# With these, only running the script shows which programs it needs, or where they are looked for.
_UNPREDICTABLE = re.compile(r"PATH=|<<|\$\(\(|`|\b(?:esac|else|elif)\b")
_DEFINES_MORE = (".", "source", "eval")


def complaint_in(errors: str, samples: str) -> str:
    """The first line of `errors` that is worded like one of the samples, which PROVOKE_COMPLAINTS gave."""
    patterns = {_pattern(sample) for sample in samples.splitlines() if _SAMPLE_NAME.search(sample)}
    lines = (line for line in errors.splitlines() if len(line) <= _LONGEST_COMPLAINT)
    return next((line for line in lines if any(re.fullmatch(pattern, line) for pattern in patterns)), "")


def silenced_programs(script: str) -> list[str]:
    """The programs whose stderr the script redirects, as far as that is plain to see."""
    commands = [(next(dropwhile(_BEFORE_THE_PROGRAM.fullmatch, words), ""), words) for words in _commands(script)]
    if _UNPREDICTABLE.search(script) or any(name in _DEFINES_MORE for name, _ in commands):
        return []
    all_words = [word for _, words in commands for word in words]
    found = []
    for name, words in commands:
        is_silenced = any(word.startswith("2>") for word in words)
        # A name that comes twice may be tested for, as in `command -v x && x`, or be a function's.
        is_certain = _PLAIN_NAME.fullmatch(name) and all_words.count(name) == 1
        has_moved = "cd" in all_words and "/" in name and name[0] not in "/~"
        if is_silenced and is_certain and not has_moved:
            found.append(os.path.expanduser(name))
    return found


def _pattern(sample: str) -> str:
    """The same complaint from any script, at any line, about any program."""
    before, after = map(re.escape, _SAMPLE_NAME.split(sample, maxsplit=1))
    before = re.sub(r"\d+", r"\\d+", before).replace(re.escape("heartbeatd-shell"), "[^:]+")
    return rf"(?:\S*/)?{before}(?:eval: |exec: )?[^:]+{after}"


def _commands(script: str) -> Iterator[list[str]]:
    """The words of each simple command, with their quotes."""
    words: list[str] = []
    for token in _TOKEN.finditer(script):
        if word := token["word"]:
            words.append(word)
            for inner in [] if word.startswith("'") else re.findall(_SUBSTITUTION, word):
                yield from _commands(inner)
        else:
            yield words
            words = [")"] if token[0] == ")" else []  # What follows a bracket is an argument at most.
    yield words
