import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from heartbeatd.gateway.markup import as_plain, for_discord, for_slack, for_telegram, without_html
from heartbeatd.gateway.markup.chunks import units
from heartbeatd.gateway.outbound.deliveries import Delivery
from support import slack, telegram

SERVICES = {
    "discord": (for_discord, 2000, str),
    "slack": (for_slack, 4000, slack.shown),
    "telegram": (for_telegram, 4096, telegram.shown),
}
each_service = pytest.mark.parametrize(("render", "limit", "shown"), SERVICES.values(), ids=SERVICES)


@pytest.mark.parametrize(
    ("markdown", "in_telegram", "in_slack"),
    [
        ("**a** *b* ~~c~~ `d`", "<b>a</b> <i>b</i> <s>c</s> <code>d</code>", "*a* _b_ ~c~ `d`"),
        ("# Title\ntext", "<b>Title</b>\n\ntext", "*Title*\n\ntext"),
        ("an _unpaired one, snake_case, __init__.py", *["an _unpaired one, snake_case, __init__.py"] * 2),
        ("a < b && <i>c</i>", *["a &lt; b &amp;&amp; &lt;i&gt;c&lt;/i&gt;"] * 2),
        ("[x](https://h.test/?a&b)", '<a href="https://h.test/?a&amp;b">x</a>', "<https://h.test/?a&amp;b|x>"),
        ("[x](src/x.py) ![y](y.png)", *["x(src/x.py) y (y.png)"] * 2),
        ("- a\n  - b\n- c\n\n3. d", *["• a\n    • b\n• c\n\n3. d"] * 2),
        ("> a\n> b\n\nc", "<blockquote>a\nb</blockquote>\n\nc", "&gt; a\n&gt; b\n\nc"),
        ("```sh\na<b\n```", '<pre><code class="language-sh">a&lt;b</code></pre>', "```\na&lt;b\n```"),
        ("| a |\n|---|\n| 1 |", "<pre>| a |\n|---|\n| 1 |</pre>", "```\n| a |\n|---|\n| 1 |\n```"),
        ("**use `x`**", "<b>use </b><code>x</code>", "*use `x`*"),
        ("a*b + c*d, 2**3 + 4**5, (a)*(b)*(c)", *["a*b + c*d, 2**3 + 4**5, (a)*(b)*(c)"] * 2),
        (r"\\server\share\.git \*a\*", *[r"\\server\share\.git *a*"] * 2),
        ("**a*b** 这是**重点**吗", "<b>a*b</b> 这是<b>重点</b>吗", "*a*b* 这是*重点*吗"),
        ("[1]: above", "[1]: above", "[1]: above"),
    ],
)
def test_markdown_is_rendered_for_the_service(markdown, in_telegram, in_slack):
    assert (for_telegram(markdown), for_slack(markdown)) == ([in_telegram], [in_slack])


def test_discord_gets_markdown_as_it_is_and_tables_as_code():
    text = "# T\n**a** snake_case\n\n```py\nx = 1\n```\nafter"
    assert for_discord(text) == [text]
    assert for_discord("see\n\n| a |\n|---|\n| 1 |") == ["see\n\n```\n| a |\n|---|\n| 1 |\n```"]
    assert for_discord("```\nnever closed") == ["```\nnever closed\n```"]


def test_discord_is_kept_from_swallowing_stars_and_backslashes():
    untouched = r" *a* `a*b \\c` https://h.test/a*b"
    assert for_discord(r"a*b + c*d \\server" + untouched) == [r"a\*b + c\*d \\\\server" + untouched]


def test_no_mention_survives():
    text = "@someone <!channel> <@U1> [x](!here) [y](tg://user?id=1) a@b.test"
    assert "<" not in for_slack(text)[0]
    [html] = for_telegram(text)
    assert html.startswith("<code>@someone</code>") and "<a" not in html and html.endswith(" a@b.test")
    assert "@someone" not in without_html(html)


@each_service
def test_a_fenced_line_of_10000_characters_arrives_whole_in_closed_fences(render, limit, shown):
    line = "".join(f"{number:04}<" for number in range(2000))
    chunks = render(f"```text\n{line}\n```")
    assert all(units(chunk) <= limit for chunk in chunks)
    assert all(re.fullmatch(r"```(text)?\n[^`]*\n```|<pre>.*</pre>", chunk) for chunk in chunks)
    assert "".join(re.sub(r"```(text)?|\n", "", shown(chunk)) for chunk in chunks) == line


@each_service
def test_a_block_of_code_that_fits_one_chunk_is_not_cut(render, limit, shown):
    code = "\n".join(["    indented()"] * 60)
    first, second = render("word " * (limit // 5 - 50) + f"\n\n```\n{code}\n```")
    assert "indented" not in first and code in shown(second)


@each_service
def test_emoji_count_twice_and_are_not_taken_apart(render, limit, shown):
    family = "👩\u200d👩\u200d👧"
    chunks = render(family * 1000)
    assert "".join(chunks) == family * 1000
    assert all(units(chunk) <= limit and not chunk.replace(family, "") for chunk in chunks)


@each_service
@pytest.mark.parametrize("text", [">" * 60 + " deep", "[" * 3000 + "deep"], ids=len)
def test_what_is_too_deep_for_the_parser_is_kept_as_text(render, limit, shown, text):
    assert sum(shown(chunk).count("deep") for chunk in render(text)) == text.count("deep")


@each_service
def test_a_literal_text_shows_every_character(render, limit, shown):
    text = "rm *.a *.b; echo [x](https://h.test) ``` <b>_c_</b>"
    [chunk] = render(Delivery(route="", content=text, literal=True).markdown)
    assert text in shown(chunk).replace("\u200b", "")
    assert render is for_telegram or chunk.count("```") == 2


PIECES = ["**", "*", "_", "`", "~~", "\n", "\n\n", "\n```\n", "\n- ", "\n> ", "\n# ", "\n1. ", "\n    ", " ", "<", "&"]
PIECES += ["[", "](https://h.test)", "](x)", "![", "|", "\n|-|-|\n", "@name", "😀" * 700, "Ж", "ЖЖ " * 500, "Ж" * 2500]


@each_service
@given(pieces=st.lists(st.sampled_from(PIECES), min_size=5, max_size=40))
def test_any_markdown_gives_valid_chunks_and_loses_no_word(render, limit, shown, pieces):
    chunks = render(text := "".join(pieces))
    assert all(chunk.strip() and units(chunk) <= limit for chunk in chunks)
    kept = "".join(map(shown, chunks))
    assert [kept.count(letter) for letter in "Ж😀"] == [text.count(letter) for letter in "Ж😀"]


def test_plain_text_is_cut_between_paragraphs_then_lines_then_words():
    assert as_plain("one two\n\nthree\nfour five six", 12) == ["one two", "three", "four five", "six"]
    assert as_plain(" \n", 12) == []
