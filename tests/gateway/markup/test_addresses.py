"""Addresses, paths and file names arrive as they were written."""

import re

import pytest

from heartbeatd.gateway.files import safe_name
from heartbeatd.gateway.markup import for_discord, for_slack, for_telegram

PATHS = ["__init__.py", "/a/*/b/*", r"C:\dir\_x_", "_a_@example.org", "~/x~", "_drafts_/plan", "**/node_modules/**"]
PATHS += ["src/**/x/**/*.py", "*.py,*.md", r"C:\Program Files\_x_\*.*", "/a/_d_", "/文档/_草稿_/a"]
LINKS = ["https://example.org/wiki/_drafts_/plan", "https://example.org/*a*/~~b~~/__c__?d=_e_"]


@pytest.mark.parametrize("address", PATHS + LINKS)
@pytest.mark.parametrize("frame", ["{}", "see {} and ({}), then"])
def test_an_address_is_never_markup(address, frame):
    text = frame.replace("{}", address)
    assert for_telegram(text) == [text]
    assert for_slack(text)[0].replace("`", "") == text
    [sent] = for_discord(text)
    if address in LINKS:
        assert sent == text
    else:
        assert re.sub(r"\\(.)", r"\1", sent) == text
        assert not re.search(r"\*|\b_|_\b", re.sub(r"\\.", "x", sent).replace("node_m", ""))


@pytest.mark.parametrize(
    ("markdown", "html"),
    [
        ("**/etc/_a_/b** **src/** *see /a/* first*", "<b>/etc/_a_/b</b> <b>src/</b> <i>see /a/* first</i>"),
        ("_https://h.test/_a_/b_ **https://h.test/a**.", "<i>https://h.test/_a_/b</i> <b>https://h.test/a</b>."),
        ("**a**/**b** ~~a/b~~ *a.py* **__init__.py**", "<b>a</b>/<b>b</b> <s>a/b</s> <i>a.py</i> <b>__init__.py</b>"),
        (r"src/my\_file.py [**a/_b_**](https://h.test)", 'src/my_file.py <a href="https://h.test"><b>a/_b_</b></a>'),
    ],
)
def test_emphasis_around_an_address_still_works(markdown, html):
    assert for_telegram(markdown) == [html]


def test_slack_gets_as_code_the_paths_that_it_would_style():
    assert for_slack("/a/*/b/* and ~/x~ but /a/b_c") == ["`/a/*/b/*` and `~/x~` but /a/b_c"]


@pytest.mark.parametrize("name", ["किराया.pdf", "ใบเสร็จ.pdf", "می\u200cخواهم.txt", "e\u0301.txt", "👩🏽\u200d💻❤️.png"])
def test_a_file_name_keeps_its_marks(name):
    assert safe_name(f"../{name}") == name


def test_a_file_name_loses_what_could_mislead():
    assert safe_name('.a\u202e"\n $`b.txt') == "a_b.txt"


@pytest.mark.variation
def test_a_file_keeps_its_name_in_and_out(gateway, chat, sandbox):
    gateway.start(**{chat.name: chat.settings()})
    chat.say("here", file=("किराया.pdf", b"in"))
    assert "किराया.pdf]" in gateway.inbox(1)[0]["content"]
    (sandbox.workspace("coder") / "किराया.pdf").write_bytes(b"out")
    gateway.write(f"{chat.name}:{chat.chat}", "", files=["किराया.pdf"])
    assert gateway.wait_for(lambda: [sent.file for sent in chat.sent if sent.file]) == [("किराया.pdf", b"out")]
