from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from heartbeatd.plugins.memory.dates import heading_date, opening_date
from heartbeatd.plugins.memory.housekeeping import plan
from heartbeatd.plugins.persona import excerpt

DAY = date(2026, 1, 15)
CUTOFF = date(2026, 6, 1)


@pytest.mark.parametrize(
    "spelling",
    [
        *("2026-01-15:", "[2026-01-15]", "**2026-01-15**", "**[2026-01-15]**:", "(2026-01-15)", "[[2026-01-15]]"),
        *("`2026-01-15`", "2026-01-15T10:30:00Z", "2026-01-15 10:30 —", "2026/01/15", "2026.1.15", "2026–01–15"),
        *("01/15/2026", "15/01/2026", "15.1.2026", "1/15/26", "15-Jan-2026", "2026年1月15日", "[x] 2026-01-15"),
        *(
            "January 15, 2026:",
            "Jan. 15th 2026",
            "15 January 2026",
            "15th of Jan, 2026",
            "Thu, 15 Jan 2026",
            "📅 2026-01-15",
        ),
    ],
)
def test_a_bullet_opens_with_its_date_in_any_spelling(spelling):
    assert opening_date(f"{spelling} moved house") == DAY


@pytest.mark.parametrize(
    "text",
    [
        *("Moved on 2026-01-15", "2026-01-15 is the launch", "**March 3, 1990** was a Saturday", "2026-13-45: typo"),
        *("Jan 15: no year", "10.0.19 is installed", "1.2.3", "2026 was long", "2026-01-150 units", "March 2026 plan"),
    ],
)
def test_other_dates_and_numbers_are_not_its_age(text):
    assert opening_date(text) is None


def test_an_ambiguous_date_takes_its_later_reading():
    assert opening_date("03/04/2026") == opening_date("04/03/2026") == date(2026, 4, 3)


@pytest.mark.parametrize(
    ("title", "day"),
    [
        *((title, DAY) for title in ("2026-01-15", "[2026-01-15] Move", "Move (2026-01-15)", "Move — Jan 15, 2026")),
        *((title, DAY) for title in ("Thursday, January 15, 2026", "Move 2026-01-15 14:30", "_2026-01-15_")),
        *((title, date(2026, 1, 31)) for title in ("January 2026", "2026-01")),
        *((title, None) for title in ("Plans for 2026-01-15", "Tools (updated 2026-01-15)", "The 2026-01-15 rule")),
    ],
)
def test_a_heading_has_a_date_when_it_opens_with_one_or_is_labelled_with_one(title, day):
    assert heading_date(title) == day


# Lines that start with ">>" are the ones that move.
MARKED = """\
---
updated: 2025-01-01
---
# Memory and rules (2025-01-01)

<!-- An example:
- 2025-01-01: in a comment
-->
## People
- Born on 1990-03-03, and likes tea
>>- 2025-01-02: old, with details
>>  - one
>>
>>  ```
>>make all
>>  ```
A paragraph straight after it.
- 2026-06-01: just new enough
>>* **2026-05-31** just too old
- 2025-01-03: an old thread
  - 2026-07-01: that goes on
- [ ] 2025-01-04: still to do
- 2025-01-05: 📌 pinned by a sign
- 2025-01-06: pinned by a word [pinned]
<!-- pinned -->
- 2025-01-07: pinned by a comment
- 2025-01-08: Never deploy on a Friday
>>- 2025-01-09: pinned numpy to 1.26, and never looked back

| 2025-01-01 | a row |
|---|---|

```
- 2025-01-01: in a fence
## 2025-01-01
```

>>## 2025-02-01 The move
>>Prose.
>>### Details
>>- no date of its own
>>
## 2025-02-02
- 📌 keeps its section
>>- 2025-02-02: but not this

## Pinned
- 2025-03-01: by its heading

>>## Trip (March 4, 2025)
>>- went well
>>
---
A footer, with no final newline"""


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("codec", ["utf-8", "utf-8-sig", "utf-16"])
def test_only_old_dated_entries_leave_and_the_rest_keeps_its_bytes(newline, codec):
    lines = [line.replace("\n", newline) for line in MARKED.splitlines(keepends=True)]
    kept, leaving = plan("".join(line.removeprefix(">>") for line in lines).encode(codec), CUTOFF)
    assert kept == "".join(line for line in lines if not line.startswith(">>")).encode(codec)
    assert b"".join(entry.source for entry in leaving).decode() == "".join(
        line[2:] for line in lines if line.startswith(">>")
    )
    assert len(leaving) == 6


def test_bytes_that_are_not_utf_8_stay_as_they_are():
    kept, [leaving] = plan(b"- caf\xe9\n- 2025-01-01 \x96 th\xe9\n", CUTOFF)
    assert (kept, leaving.source) == (b"- caf\xe9\n", b"- 2025-01-01 \x96 th\xe9\n")


@pytest.mark.parametrize("order", [1, -1], ids=["newest last", "newest first"])
def test_a_cut_keeps_the_newest_and_the_lasting(order):
    dated = [f"- {date.fromordinal(739000 + number)}: entry {number}." for number in range(400)][::order]
    cut = excerpt.excerpt(["# Memory", "- Allergic to nuts", "- 2020-01-01: 📌 a rule", "## Log", *dated], 2000)
    assert cut.is_cut
    assert cut.text.startswith("# Memory\n- Allergic to nuts\n- 2020-01-01: 📌 a rule\n## Log\n")
    shown = [number for number in range(400) if f"entry {number}." in cut.text]
    assert shown == list(range(400 - len(shown), 400))
    assert len(shown) > 60


@pytest.mark.parametrize("separator", ["\n", "\n- ", "\n\n", " ", "\n# "])
def test_a_cut_of_undated_text_keeps_its_end(separator):
    text = excerpt.excerpt(separator.join(f"línea {number}" for number in range(2000)).split("\n"), 1000).text
    assert text.endswith("línea 1999")
    assert "línea 1500" not in text


@given(
    st.lists(
        st.sampled_from(["", "x", "# h", "## 2026-01-01", "- 2026-01-02: é" * 30, "- 📌", "```", "語" * 300]),
        max_size=200,
    ),
    st.integers(300, 3000),
)
def test_an_excerpt_fits_its_room_in_bytes_and_in_lines(lines, room):
    text = excerpt.excerpt(lines, room).text
    assert len(text.encode()) <= room
    assert text.count("\n") <= room // 10


def test_a_small_file_leaves_its_room_to_the_others():
    assert excerpt.shares([100, 5000, 900], 1500) == [100, 700, 700]
