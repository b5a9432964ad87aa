"""A real embedding model, downloaded once for all runs of the tests."""

import os
import subprocess
import sys
from functools import cache
from pathlib import Path

import psutil
import pytest

MODEL = "Xenova/all-MiniLM-L6-v2"
_FOR_THE_HUB = ("HF_HUB_", "HF_ENDPOINT", "SSL_", "REQUESTS_CA", "CURL_CA", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
# Read on import, since the `home` fixture empties the environment.
_ENVIRONMENT = {name: value for name, value in os.environ.items() if name.upper().startswith(_FOR_THE_HUB)}
_IS_CI = bool(os.environ.get("CI"))
_FETCH = f"from heartbeatd.plugins.memory.model_files import fetch; print(fetch({MODEL!r}))"
HOME = Path(sys.prefix, "model-home")


@cache
def download():
    command, env = [sys.executable, "-c", _FETCH], _ENVIRONMENT | {"HOME": str(HOME)}
    return subprocess.run(command, env=env, capture_output=True, text=True, check=False)


def model_folder():
    if (done := download()).returncode:
        (pytest.fail if _IS_CI else pytest.skip)(f"needs {MODEL}: {done.stderr.strip().splitlines()[-1]}")
    return done.stdout.strip()


def embedders_of(home):
    lines = ((each, " ".join(each.info["cmdline"] or ())) for each in psutil.process_iter(["cmdline"]))
    return [each for each, line in lines if "embedder_main" in line and str(home) in line]
