"""`deb.py FOLDER` builds the Debian package there. `make deb` runs it with the development tools.

It starts from the sdist, in a temporary folder, so it takes no stray file from the checkout and leaves none there.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from email import message_from_string
from email.utils import formatdate
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[1]
CONTROL = message_from_string((PROJECT / "packaging/debian/control").read_text())


def main(folder: str) -> None:
    check_tools()
    os.umask(0o022)
    with tempfile.TemporaryDirectory(prefix="heartbeatd-deb-") as scratch:
        source = unpack_source(Path(scratch))
        # The tools are not on the PATH of a Debian build, so the rules are told where they are.
        env = os.environ | {"TOOLS_PYTHON": sys.executable}
        run("build the package", ["dpkg-buildpackage", "--build=binary", "--no-sign"], source, env)
        Path(folder).mkdir(parents=True, exist_ok=True)
        for package in Path(scratch).glob("*.deb"):
            print(shutil.copy(package, folder))


def check_tools() -> None:
    if not shutil.which("dpkg"):
        sys.exit("cannot build the package: this is not Debian or a relative. See docs/guides/install.md for pipx")
    needed = ["build-essential", *CONTROL["Build-Depends"].split(", ")]
    installed = subprocess.check_output(["dpkg-query", "--show", "-f", "${Package}:${db:Status-Status} "], text=True)
    names = [each.split()[0].removesuffix("-compat") for each in needed]
    if missing := " ".join(name for name in names if f"{name}:installed" not in installed.split()):
        sys.exit(f"cannot build the package: Debian's tools are missing. Run: sudo apt install {missing}")


def unpack_source(scratch: Path) -> Path:
    """The sdist, made into a Debian source tree."""
    run("build the sdist", [sys.executable, "-m", "build", "--sdist", "--outdir", str(scratch)], PROJECT)
    (sdist,) = scratch.glob("*.tar.gz")
    run("unpack the sdist", ["tar", "--extract", "--no-same-owner", "--file", sdist.name], scratch)
    source = scratch / sdist.name.removesuffix(".tar.gz")
    version = source.name.removeprefix("heartbeatd-")
    date = formatdate(int(epoch) if (epoch := os.environ.get("SOURCE_DATE_EPOCH")) else None, localtime=True)
    (source / "packaging/debian").rename(source / "debian")
    (source / "debian/changelog").write_text(
        f"heartbeatd ({version}) unstable; urgency=medium\n\n"
        f"  * Version {version}.\n\n"
        f" -- {CONTROL['Maintainer']}  {date}\n"
    )
    return source


def run(action: str, argv: list[str], folder: Path, env: dict[str, str] | None = None) -> None:
    """Says nothing unless it fails."""
    done = subprocess.run(argv, cwd=folder, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        sys.exit(f"{done.stdout}\ncannot {action}: the cause is above")


if __name__ == "__main__":
    main(*sys.argv[1:])
