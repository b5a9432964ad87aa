"""What the sdist and the wheel hold."""

import re
import shutil
import subprocess
import sys
import tarfile
import zipfile
from email import message_from_bytes

import pytest

from heartbeatd.config.agent import Settings
from heartbeatd.config.files import load_layers
from support.rig import PROJECT

pytestmark = pytest.mark.xdist_group("archives")
STRAY = ("notes.txt", ".env", "dist/old.whl", "heartbeatd/__pycache__/old.pyc", "systemd/heartbeat.target~")
# All of __pycache__, because other tests' processes write there meanwhile, under temporary names.
LITTER = re.compile(r"/__pycache__/|~$|\.(swp|orig|rej)$")


def files_in(*folders):
    found = (path for folder in folders for path in (PROJECT / folder).rglob("*") if path.is_file())
    return {str(path.relative_to(PROJECT)) for path in found if not LITTER.search(str(path))}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """From an untidy checkout. `build` makes the sdist, and then the wheel from that."""
    folder = tmp_path_factory.mktemp("archives")
    caches = shutil.ignore_patterns(".venv", ".git", ".*_cache", ".hypothesis", "__pycache__")
    source = shutil.copytree(PROJECT, folder / "source", ignore=caches)
    for name in STRAY:
        (source / name).parent.mkdir(exist_ok=True)
        (source / name).write_text("stray")
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, source], check=True)
    return folder


@pytest.mark.variation
def test_the_sdist_has_the_project_and_nothing_else(built):
    with tarfile.open(next(built.glob("*.tar.gz"))) as sdist:
        names = {name.partition("/")[2] for name in sdist.getnames()}
    top = {".gitignore", "LICENSE", "Makefile", "PKG-INFO", "README.md", "constraints.txt", "pyproject.toml"}
    assert names == top | files_in("heartbeatd", "systemd", "etc", "packaging", "docs", "tests")


def test_its_wheel_has_the_code_units_templates_and_licence(built):
    with zipfile.ZipFile(next(built.glob("*.whl"))) as wheel:
        info = {name.partition("/")[2]: wheel.read(name) for name in wheel.namelist() if ".dist-info/" in name}
        names = {name for name in wheel.namelist() if ".dist-info/" not in name}
    assert names == files_in("heartbeatd") | {f"heartbeatd/data/{name}" for name in files_in("systemd", "etc")}
    assert info["licenses/LICENSE"] == (PROJECT / "LICENSE").read_bytes()
    metadata = message_from_bytes(info["METADATA"])
    assert (metadata["License-Expression"], metadata["Description-Content-Type"]) == ("MIT", "text/markdown")


def test_the_site_defaults_change_nothing_and_their_examples_load(tmp_path):
    shipped = PROJECT / "etc/defaults.toml"
    assert load_layers(Settings, [shipped]) == Settings()
    (tmp_path / "all.toml").write_text(re.sub(r"(?m)^# (?=\[|\w+ = )", "", shipped.read_text()))
    assert load_layers(Settings, [tmp_path / "all.toml"]).limits.runs_per_day == 200
