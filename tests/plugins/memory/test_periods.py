from datetime import date

import pytest

from heartbeatd.plugins.memory.periods import asked_about

TODAY = date(2026, 7, 1)  # A Wednesday.


def test_the_days_that_a_question_names():
    expected = {
        "yesterday": ("2026-06-30", "2026-06-30"),
        "the day before yesterday": ("2026-06-29", "2026-06-29"),
        "last Tuesday": ("2026-06-30", "2026-06-30"),
        "last Wednesday": ("2026-06-24", "2026-06-24"),
        "last week": ("2026-06-22", "2026-06-28"),
        "last weekend": ("2026-06-27", "2026-06-28"),
        "seven months ago": ("2025-12-01", "2025-12-31"),
        "in March": ("2026-03-01", "2026-03-31"),
        "in October": ("2025-10-01", "2025-10-31"),
        "last July": ("2025-07-01", "2025-07-31"),
        "last winter": ("2025-12-01", "2026-02-28"),
        "in February 2024": ("2024-02-01", "2024-02-29"),
        "in 2023": ("2023-01-01", "2023-12-31"),
        **dict.fromkeys(("on 3 May 2023", "May 3rd, 2023", "2023-05-03"), ("2023-05-03", "2023-05-03")),
        "on the 3rd of May": ("2026-05-03", "2026-05-03"),
    }
    for words, days in expected.items():
        [period], _ = asked_about(f"What broke {words}?", TODAY)
        assert (str(period.first), str(period.last)) == days, words


@pytest.mark.parametrize("text", ["this may march on", "port 2023 in marketing", "2023-13-45", "on 31 June"])
def test_what_is_no_date(text):
    assert asked_about(text, TODAY)[0] == []
