"""Markdown as each service shows it. What a service cannot show stays as text: nothing is dropped."""

import html
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token

from heartbeatd.gateway.markup.addresses import literal_signs, paths_in
from heartbeatd.gateway.markup.chunks import Escape, Mark, Span, split, units

_DEEPEST = 40
_LINK = re.compile(r"(?i)(?:https?://|mailto:)[^\s<>|]{1,500}")
_USERNAME = re.compile(r"(?<![\w/@])(@[A-Za-z]\w{2,})", re.ASCII)
_CODE = ("fence", "code_block", "table_open")
# Without the reference rule, a line such as `[1]: see above` stays text.
_PARSER = (
    MarkdownIt("commonmark", {"html": False, "maxNesting": _DEEPEST})
    .enable(["table", "strikethrough"])
    .disable("reference")
)
# Far more often a product or a path than Markdown. Scripts that have no spaces need their emphasis inside a "word".
_LETTER = r"[^\W_\u0e00-\u0eff\u2e80-\ud7ff]"
_LITERAL = re.compile(rf"(?:(?<={_LETTER})|(?<=[)\]]))\*++(?={_LETTER}|[(\[])|\\\\++|(?<!\d)\\(?=[./?$])")
_IN_DISCORD = re.compile(rf"(?s)(?<!`)(`++).{{1,2000}}?\1|https?://\S+|(?P<literal>{_LITERAL.pattern})|\*+|_+|~~+|\\")
# What Slack takes for emphasis, and one sign that can be a part of that.
_SLACK_PAIR = re.compile(r"(?<![^\W_])([*_~])\S(?:.{0,500}?\S)?\1(?![^\W_])")
_SLACK_SIGN = re.compile(r"(?<![\w*~])[*_~](?![*_~])|(?<![*_~])[*_~](?![\w*~])")


def _keep_literal(state: StateInline, silent: bool) -> bool:
    signs = literal_signs(state.src).get(state.pos, "")
    if not signs and (found := _LITERAL.match(state.src, state.pos, state.posMax)):
        signs = found[0]
    state.pending += "" if silent else signs
    state.pos += len(signs)
    return bool(signs)


_PARSER.inline.ruler.before("escape", "literal", _keep_literal)


class Dialect(NamedTuple):
    """How one service writes styles, links and code."""

    escape: Escape
    styles: dict[str, Mark]  # By the name that markdown-it gives them.
    link: Callable[[str], Mark]
    block: Callable[[str], Mark]  # Takes the language.
    code_may_be_styled: bool
    mention: Mark | None = None  # What keeps `@name` from notifying, where the service has no switch for that.
    has_escapes: bool = True  # Without them, only code keeps the signs in a path from being read as emphasis.


def for_telegram(markdown: str) -> list[str]:
    return _render(markdown, _TELEGRAM, 4096)


def for_slack(markdown: str) -> list[str]:
    return _render(markdown, _SLACK, 4000)


def for_discord(markdown: str) -> list[str]:
    """Discord reads Markdown itself, so only code, tables and what it would swallow are written anew."""
    lines, tokens = _parse(markdown)
    spans: list[Span] = []
    done = 0
    for token in tokens:
        if token.type in _CODE and token.map:
            language, code = _code_of(token, lines)
            before = _escape_literals("".join(f"{line}\n" for line in lines[done : token.map[0]]))
            marker = re.match(r"[\s>]*(?:[-*+]|\d+[.)])\s", lines[token.map[0]]) if token.type == "fence" else None
            spans += [Span(before + (f"{marker[0]}\n" if marker else "")), Span(code, (_fence(language),)), Span("\n")]
            done = token.map[1]
    rest = _escape_literals("\n".join(lines[done:]).rstrip())
    return split([*spans, Span(rest)] if rest else spans[:-1], _keep_fences_shut, 2000)


def as_plain(text: str, limit: int, measure: Callable[[str], int] = units) -> list[str]:
    return split([Span(text)], lambda span: span.text, limit, measure)


def without_html(chunk: str) -> str:
    """A Telegram chunk as plain text, which is never longer."""
    chunk = re.sub(r'<a href="([^"]*)">(.*?)</a>', r"\2 (\1)", chunk.replace("<code>@", "<code>@\u2060"), flags=re.S)
    return html.unescape(re.sub(r"<[^>]*>", "", chunk))


def _render(markdown: str, dialect: Dialect, limit: int) -> list[str]:
    lines, tokens = _parse(markdown)
    writer = _Writer(dialect, lines)
    if tokens:
        writer.blocks(tokens)
    else:
        writer.text("\n".join(lines))
    return split(writer.spans, dialect.escape, limit)


def _parse(markdown: str) -> tuple[list[str], list[Token]]:
    """No tokens where the parser would drop what is nested too deeply."""
    source = re.sub(r"\r\n?", "\n", markdown).replace("\0", "␀")
    tokens = _PARSER.parse(source)
    return source.split("\n"), [] if any(token.level >= _DEEPEST - 1 for token in tokens) else tokens


def _code_of(token: Token, lines: list[str]) -> tuple[str, str]:
    """The language and the text. No service shows tables, and as code their columns at least line up."""
    if token.type == "table_open" and token.map:
        return "", "\n".join(lines[slice(*token.map)])
    info, code = token.info.strip(), token.content.removesuffix("\n")
    return (info, code) if re.fullmatch(r"[\w+#.-]{0,30}", info) and code else ("", f"{info}\n{code}".strip("\n"))


class _Writer:
    """Turns Markdown's tokens into spans of one dialect."""

    def __init__(self, dialect: Dialect, lines: list[str]) -> None:
        self.spans: list[Span] = []
        self._dialect = dialect
        self._lines = lines
        self._quotes = 0
        self._items = 0
        self._gap = 0  # Newlines owed before the next text.
        self._bullet = ""
        self._outer: tuple[Mark, ...] = ()
        self._inner: list[Mark | None] = []

    def blocks(self, tokens: Sequence[Token]) -> None:
        in_table = False
        for token in tokens:
            if token.type in _CODE:
                language, code = _code_of(token, self._lines)
                if self._bullet:
                    self.text("")
                    self._gap = 1
                self._begin_line(prefixed=False)
                self.spans.append(Span(code, (*self._outer, self._dialect.block(language))))
                self._gap = 1 if self._items else 2
            elif not in_table:
                self._block(token)
            in_table = token.type == "table_open" or (in_table and token.type != "table_close")

    def text(self, text: str, is_code: bool = False) -> None:
        self._begin_line()
        marks = (*self._outer, *dict.fromkeys(filter(None, self._inner)))
        in_link = any(mark not in self._dialect.styles.values() for mark in marks)
        if is_code and not in_link:
            around = marks if self._dialect.code_may_be_styled else self._outer
            self.spans.append(Span(text, (*around, self._dialect.styles["code"])))
        elif self._dialect.mention and not in_link:
            silent = (*self._outer, self._dialect.mention)
            self.spans += [Span(part, silent if at % 2 else marks) for at, part in enumerate(_USERNAME.split(text))]
        else:
            self.spans.append(Span(text, marks))

    def _block(self, token: Token) -> None:
        match token.type:
            case "inline":
                self._inline(token.children or [])
            case "hr":
                self.text("———")
                self._gap = 2
            case "heading_open":
                self._inner.append(self._dialect.styles["strong"])
            case "heading_close":
                self._inner.pop()
                self._gap = 2
            case "paragraph_close":
                self._gap = 1 if token.hidden else 2
            case "blockquote_open" | "blockquote_close":
                self._quotes += token.nesting
            case "list_item_open":
                self._items += 1
                self._bullet += f"{token.info}{token.markup} " if token.info else "• "
            case "list_item_close":
                if self._bullet:
                    self.text("")
                self._items, self._gap = self._items - 1, max(self._gap, 1)
            case "bullet_list_close" | "ordered_list_close" if not self._items:
                self._gap = 2

    def _inline(self, tokens: Sequence[Token]) -> None:
        trailers: list[str] = []
        for at, token in enumerate(tokens):
            name = token.type.partition("_")[0]
            if name in ("softbreak", "hardbreak"):
                self._gap = 1
            elif token.markup == "__":  # Far more often `__init__` than emphasis.
                self.text("__")
            elif token.type == "image":
                self.text(f"{token.content} ({token.attrs['src']})".lstrip())
            elif token.type == "link_open":
                target = str(token.attrs["href"])
                works = _LINK.fullmatch(target) and tokens[at + 1].type != "link_close" and not trailers
                self._inner.append(self._dialect.link(target) if works else None)
                trailers.append("" if works or token.info == "auto" else f"({target})")
            elif token.type == "link_close":
                self._inner.pop()
                self.text(trailers.pop())
            elif token.nesting > 0:
                self._inner.append(self._dialect.styles[name])
            elif token.nesting < 0:
                self._inner.pop()
            elif name == "text" and not self._dialect.has_escapes and _SLACK_PAIR.search(token.content):
                self._with_paths_as_code(token.content)
            else:
                self.text(token.content, is_code=name == "code")

    def _with_paths_as_code(self, text: str) -> None:
        done = 0
        for path in paths_in(text):
            if _SLACK_SIGN.search(path[0]):
                self.text(text[done : path.start()])
                self.text(path[0], is_code=True)
                done = path.end()
        self.text(text[done:])

    def _begin_line(self, prefixed: bool = True) -> None:
        if self.spans and not self._gap:
            return
        quote = self._dialect.styles.get("blockquote")
        outer = (quote,) if quote and self._quotes else ()
        if self.spans:
            self.spans.append(Span("\n" * self._gap, outer if outer == self._outer else ()))
        depth = self._items - 1 if self._bullet else self._items
        quote_sign = "> " if self._quotes and not quote else ""
        self.spans.append(Span(quote_sign + "    " * depth + self._bullet if prefixed else "", outer))
        self._outer, self._gap, self._bullet = outer, 0, ""


def _escape_literals(text: str) -> str:
    """Code and links stay as they are: there a backslash would show."""
    in_addresses = literal_signs(text)

    def escape(found: re.Match[str]) -> str:
        is_inside_a_name = found[0] == "_" and re.fullmatch(r"[^\W_]_[^\W_]", text[found.start() - 1 : found.end() + 1])
        is_literal = found["literal"] or (found.start() in in_addresses and not is_inside_a_name)
        return re.sub(".", r"\\\g<0>", found[0]) if is_literal else found[0]

    return _IN_DISCORD.sub(escape, text)


def _fence(language: str) -> Mark:
    return Mark(f"```{language}\n", "\n```", is_block=True)


def _keep_fences_shut(span: Span) -> str:
    """Three backticks inside code would end it. A zero-width space between them does not show."""
    return re.sub(r"`(?=``)|(?<=`)`(?=`)", "`\u200b", span.text) if span.marks else span.text


def _tag(name: str) -> Mark:
    return Mark(f"<{name}>", f"</{name}>")


def _pre(language: str) -> Mark:
    if language:
        return Mark(f'<pre><code class="language-{language}">', "</code></pre>", is_block=True)
    return Mark("<pre>", "</pre>", is_block=True)


def _pairs(**marks: str) -> Iterator[tuple[str, Mark]]:
    return ((name, Mark(mark, mark)) for name, mark in marks.items())


_TELEGRAM = Dialect(
    escape=lambda span: html.escape(span.text, quote=False),
    styles={"strong": _tag("b"), "em": _tag("i")} | {name: _tag(name) for name in ("s", "code", "blockquote")},
    link=lambda target: Mark(f'<a href="{html.escape(target)}">', "</a>"),
    block=_pre,
    code_may_be_styled=False,
    mention=_tag("code"),
)
_SLACK = Dialect(
    escape=lambda span: html.escape(_keep_fences_shut(span), quote=False),
    styles=dict(_pairs(strong="*", em="_", s="~", code="`")),
    link=lambda target: Mark(f"<{html.escape(target, quote=False)}|", ">"),
    block=lambda language: _fence(""),  # Slack would show the language as a line of the code.
    code_may_be_styled=True,
    has_escapes=False,
)
