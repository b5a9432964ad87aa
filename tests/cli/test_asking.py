import io

import pytest

from heartbeatd.cli.common import agrees


@pytest.mark.parametrize("by_default", [False, True])
def test_only_enter_takes_the_default(monkeypatch, by_default):
    keyboard = io.StringIO("y\nYes\nn\nmaybe\n\n")
    monkeypatch.setattr("sys.stdin", keyboard)
    assert not agrees("With no terminal?", by_default) and keyboard.readline() == "y\n"
    keyboard.isatty = lambda: True
    assert [agrees("Go ahead?", by_default) for _ in range(5)] == [True, False, False, by_default, False]
