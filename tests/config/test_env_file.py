"""NAME.env and gateway.env. The table's values are checked against both our reader and systemd."""

import os

import pytest

from heartbeatd.config.env_file import EnvFile

# A file, its variables, and the lines that are named. Line 0 stands for the whole file.
FILES = [
    (b"A=1\nB = two words  \n\n  C=\n", {"A": "1", "B": "two words", "C": ""}, []),
    (b"A=1\r\nB='2'\r\nC=3\rD=4", {"A": "1", "B": "2", "C": "3", "D": "4"}, []),
    (b"# A=1\n; B=2\n  # it's \xe9\nC=3 # no comment\n", {"C": "3 # no comment"}, []),
    (b'A=\'x\\n "y"\'\nB="\\"\\\\\\$\\`\\n"\n', {"A": 'x\\n "y"', "B": '"\\$`\\n'}, []),
    (b'A="x" \'y\' z "w"\nB=it\'s\nC=$A\n', {"A": 'xyz "w"', "B": "it's", "C": "$A"}, []),
    (b'A=x \\\n y\nB="x\\\ny"\nC="x\ny"\nD=a\\b\\\\\\ \n', {"A": "x  y", "B": "xy", "C": "x\ny", "D": "ab\\ "}, []),
    (b"A=x\\\r\nB=2\r\nC=\\", {"A": "x", "B": "2", "C": ""}, []),
    ("A=1\nA=é\x1b\u2028\xa0\n".encode(), {"A": "é\x1b\u2028\xa0"}, []),
    (b"\xef\xbb\xbfA=hush\nB=2\n", {"B": "2"}, [1]),
    (b"\xef\xbb\xbf# note\r\nB=2\r\n", {"B": "2"}, [1]),
    (b"A='1\n2'\nexport B=hush\nexport\tC=hush\n", {"A": "1\n2"}, [3, 4]),
    ("1A=hush\nA-B=hush\nÉ=hush\n=hush\nhush+/==\nB: hush\n_a1=1\n".encode(), {"_a1": "1"}, [1, 2, 3, 4, 5, 6]),
    (b'A="hush\nB=2\n', {"A": "hush\nB=2\n"}, [1]),
    (b"A=1\nB=hush\xe9\n", {}, [0]),
    ("A=1\nB=hush\ufffe\n".encode(), {}, [0]),
    (b"A=1\nB=hush\0\n", {}, [0]),
    ("A=hush\n".encode("utf-16"), {}, [0]),
]
DEPENDS_ON_VERSION = b"# note \\\nA=1\nB=2\n"


@pytest.mark.parametrize(("data", "variables", "lines"), FILES)
def test_what_is_read_and_which_lines_are_named(tmp_path, data, variables, lines):
    read = EnvFile(tmp_path / "a.env", data)
    assert (read.variables, [fault.line for fault in read.faults]) == (variables, lines)
    assert "hush" not in str(read.faults)


def test_systemd_reads_each_file_as_we_do(rig):
    path, shown = rig.home / "odd.env", rig.home / "shown"
    unit = rig.home / ".config/systemd/user/odd.service"
    unit.parent.mkdir(parents=True)
    unit.write_text(
        f"[Unit]\nStartLimitIntervalSec=0\n[Service]\nType=oneshot\nEnvironmentFile=-{path}\n"
        f"ExecStart=/usr/bin/env -0\nStandardOutput=truncate:{shown}\n"
    )

    def variables_from(data):
        path.write_bytes(data)
        rig.systemctl("start", "odd")
        return dict(each.split("=", 1) for each in shown.read_bytes().decode().split("\0")[:-1])

    usual = variables_from(b"")
    for data in (*(data for data, _, _ in FILES), DEPENDS_ON_VERSION):
        theirs = {name: value for name, value in variables_from(data).items() if name not in usual}
        assert EnvFile.read(path).variables == theirs, data


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"A=1\nexport B=hush\nexport TOKEN=hush\n", "ignores line 3 of"),
        (b"A=C:\\temp\\\nTOKEN=hush\n", "takes line 2 of"),
        (b"TOKEN=hush\nA=\xe9\n", "line 2 is not UTF-8"),
        (b"TOKEN=hush\n", "only when it starts the unit"),
        (b"# TOKEN=hush\n", "does not set it"),
    ],
)
def test_why_a_variable_is_not_set(tmp_path, data, words):
    why = EnvFile(tmp_path / "a.env", data).why_unset("TOKEN")
    assert words in why and "a.env" in why and "hush" not in why


def test_a_fifo_is_not_waited_for(tmp_path):
    os.mkfifo(tmp_path / "a.env")
    assert "Not a regular file" in EnvFile.read(tmp_path / "a.env").why_unset("TOKEN")
