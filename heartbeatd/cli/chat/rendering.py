"""How each thing in a chat looks. No text that comes here can act on the terminal, or is read as rich's markup."""

from markdown_it import MarkdownIt
from rich.console import Console
from rich.markdown import Markdown
from rich.segment import Segment, Segments
from rich.text import Text

from heartbeatd.base.text import printable
from heartbeatd.cli.chat.dialogue import Shown

_STYLES = {"typed": "bold", "note": "cyan", "notice": "yellow", "question": "bold yellow", "error": "red"}
# rich's own parser takes `List<String>` for HTML, and then leaves it out.
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"])


def show(console: Console, shown: Shown) -> None:
    text = printable(shown.text)
    if shown.kind == "reply":
        console.print()
        console.print(_markdown(console, text))
        console.print()
    elif shown.kind == "step":
        console.print(Text(f"  {text}", "dim"), no_wrap=True, overflow="ellipsis")
    else:
        console.print(Text(text, _STYLES[shown.kind]), soft_wrap=True)


def _markdown(console: Console, text: str) -> Segments:
    markdown = Markdown("", code_theme="ansi_dark", hyperlinks=False)  # So that a link shows where it leads.
    markdown.parsed = _PARSER.parse(text)
    # Again, because Markdown can spell a character as an entity.
    return Segments(Segment(printable(each.text), each.style) for each in console.render(markdown))
