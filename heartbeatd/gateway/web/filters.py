"""How templates show values: `{{ record.closed | when(zone) }}`, `{{ record.reply | markdown }}`."""

import re
import time
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import lru_cache
from typing import Any
from zoneinfo import ZoneInfo

from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup, escape

from heartbeatd.base.text import DAY, clip, compact, count, one_line, printable, span

_LONGEST_MARKDOWN = 100_000  # Parsing more would hold up other pages.
_MARKS = re.compile(r"(?m)^(?:#+|[-*>]) |^```\w*|^[-|: ]+$|^\| | \|$|\*\*|`+|!?\[([^][]*)\]\([^()\s]*\)")


def markdown(text: str) -> Markup:
    """HTML in it stays text, an image becomes a link, and links lead only to the web or to mail."""
    if len(text) > _LONGEST_MARKDOWN:
        return Markup('<div class="text">{}</div>').format(printable(text))
    return _rendered(text)


@lru_cache(maxsize=256)  # A live page shows the same texts again and again.
def _rendered(text: str) -> Markup:
    return Markup('<div class="prose">{}</div>').format(Markup(_PARSER.render(printable(text))))


class _Parser(MarkdownIt):
    """Markdown from someone whom we do not trust."""

    def validateLink(self, url: str) -> bool:
        return re.match(r"https?://|mailto:", url, re.IGNORECASE) is not None


def _image(renderer: Any, tokens: Sequence[Token], at: int, *_: object) -> str:
    address = tokens[at].attrs["src"]
    link = Markup('<a href="{}" rel="noreferrer">Image: {}</a>').format(address, tokens[at].content or address)
    return str(link)  # markdown-it-py 3 joins with +, and Markup would then escape all that comes before it.


def _opening(renderer: Any, tokens: Sequence[Token], at: int, *rest: object) -> str:
    token = tokens[at]
    if token.type == "link_open":
        token.attrs |= {"rel": "noreferrer", "target": "_blank"}
    elif token.type == "table_open":
        token.attrs["tabindex"] = "0"  # It may scroll.
    elif token.type.startswith("heading"):  # The page's own outline stays its own.
        return '<p class="heading">' if token.nesting > 0 else "</p>"
    elif style := token.attrs.pop("style", None):  # The policy allows no inline style.
        token.attrs["class"] = str(style).removeprefix("text-align:")
    return str(renderer.renderToken(tokens, at, *rest))


def _code(renderer: Any, tokens: Sequence[Token], at: int, *_: object) -> str:
    return f"<pre><code>{escape(tokens[at].content)}</code></pre>"


_PARSER = _Parser("commonmark", {"html": False, "breaks": True}).enable(["table", "strikethrough"])
_PARSER.add_render_rule("image", _image)
for _name in ("link_open", "table_open", "th_open", "td_open", "heading_open", "heading_close"):
    _PARSER.add_render_rule(_name, _opening)
for _name in ("fence", "code_block"):
    _PARSER.add_render_rule(_name, _code)


def when(moment: float | None, zone: str | None = "") -> Markup:
    """In that zone, or the host's: the time of day, with the day unless it is today."""
    if not moment:
        return Markup("–")
    place = ZoneInfo(zone) if zone else None
    local, today = datetime.fromtimestamp(moment).astimezone(place), datetime.now(place).date()
    day = {0: "", -1: "Yesterday ", 1: "Tomorrow "}.get((local.date() - today).days)
    if day is None:
        day = f"{local.day} {local:%b} " if local.year == today.year else f"{local.day} {local:%b %Y} "
    return _time(local, f"{day}{local:%H:%M}")


def ago(moment: float | None) -> Markup:
    """Such as "5 min ago" or "in 2 h"."""
    if not moment:
        return Markup("–")
    seconds = moment - time.time()
    words = "in under a minute" if seconds > 1 else "just now"
    for unit, size in (("min", 60), ("h", 3600), ("d", DAY)):
        if abs(seconds) >= size:
            words = ("in {} {}" if seconds > 0 else "{} {} ago").format(round(abs(seconds) / size), unit)
    return _time(datetime.fromtimestamp(moment).astimezone(), words)


def _time(moment: datetime, words: str) -> Markup:
    exact = moment.isoformat(timespec="seconds"), f"{moment:%Y-%m-%d %H:%M:%S %Z}"
    return Markup('<time datetime="{}" title="{}">{}</time>').format(*exact, words)


def dollars(cost: float) -> str:
    return "<$0.01" if 0 < cost < 0.005 else f"${cost:,.2f}"


def without_files(text: str) -> str:
    """A message without the notes at its end that tell the agent where its files are."""
    return re.sub(r"(?s)(^|\s)\[Attached file: /.*", "", text)


def preview(text: str, characters: int = 160) -> str:
    """The start of some Markdown on one line, without its commonest marks."""
    return one_line(_MARKS.sub(lambda mark: mark[1] or "", text[: characters * 4]), characters)


def sentence(text: str) -> str:
    """An error, as it reads by itself."""
    return re.sub(r"^(cannot|the|it|there|no)\b", lambda found: found[0].capitalize(), printable(text))


def with_code(text: str) -> Markup:
    """Our own messages put commands between backticks. Nothing else in them is markup."""
    return Markup(re.sub(r"`([^`\n]+)`", r"<code>\1</code>", str(escape(sentence(text)))))


_OF_VALUES = (when, ago, compact, dollars, span)
_OF_TEXT = (markdown, preview, without_files, sentence, with_code, clip, one_line, printable)
FILTERS: dict[str, Callable[..., Any]] = {each.__name__: each for each in (*_OF_VALUES, *_OF_TEXT)}
FILTERS["counted"] = count
