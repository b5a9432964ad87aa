"""Whether USER.md turns the advisor on. No I/O."""

import re
from collections.abc import Sequence

from heartbeatd.plugins.memory import markdown

_ON, _OFF = "on|yes|true|enabled?|active|1", "off|no|false|disabled?|inactive|0"
_SWITCH = re.compile(r"(?:proactive )?advis[oe]r( mode)?(?: is)?(?: (.*))?")
_VALUE = re.compile(
    rf"(?:(?:status|state|mode|enabled|active|currently) )?(?:({_ON})|{_OFF})(?! (?:or )?(?:{_ON}|{_OFF})\b)( .*)?"
)


def is_on(user_lines: Sequence[str]) -> bool:
    """The last "Advisor mode" with a value decides, as a line, bullet, box, table row, heading or front matter."""
    blocks = (block for block in markdown.blocks(user_lines) if block.kind not in ("fence", "comment"))
    lines = [line for block in blocks for line in markdown.prose_lines(block) if "~~" not in line]
    on = False
    for line, following in zip(lines, [*lines[1:], ""], strict=False):
        text = markdown.without_bullet(line)
        box = re.match(r"\[([ xX])\]", text)
        if not (switch := _SWITCH.fullmatch(markdown.words(text[box.end() :] if box else text))):
            continue
        said = _VALUE.fullmatch(switch[2] or ("on" if box else markdown.words(markdown.without_bullet(following))))
        # Only the full form may go on with a remark: "Advisor: on leave" is about a person.
        if said and (not said[2] or all(switch.groups())):
            on = bool(said[1]) and not (box and box[1] == " ")
    return on
