"""The short cut to the standard folders agrees with platformdirs."""

import os
from pathlib import Path

import platformdirs

from heartbeatd.base import xdg

VALUES = [None, "", " ", "/", "/a", "/a/", "//a", "/a//b", "/a/../b", "/a/.", " /a", "/a ", "/a b/é", "a", "~", "~/a"]
VALUES += ["/a:/b", "/a:/a", "/a:", ":/a", "/a: /b", "/a:b", "/$HOME", "/a\n", "/a\udcff"]


def _set(monkeypatch, name, value):
    monkeypatch.delenv(name, raising=False) if value is None else monkeypatch.setenv(name, value)


def _outcome(function, *arguments):
    try:
        return function(*arguments)
    except Exception as error:  # Some releases refuse some of these values.
        return type(error)


def test_the_users_folders_are_those_of_platformdirs(monkeypatch):
    for kind in ("config", "state", "data", "cache"):
        for home in VALUES:
            for value in VALUES:
                _set(monkeypatch, "HOME", home)
                _set(monkeypatch, f"XDG_{kind.upper()}_HOME", value)
                for app in ("heartbeat", ""):
                    theirs = _outcome(getattr(platformdirs, f"user_{kind}_path"), app or None)
                    assert _outcome(xdg.user_folder, kind, app) == theirs, (kind, home, value)


def test_the_sites_folders_are_those_of_platformdirs(monkeypatch):
    def theirs(app):
        return [Path(folder) for folder in platformdirs.site_config_dir(app, multipath=True).split(os.pathsep)]

    for value in VALUES:
        _set(monkeypatch, "XDG_CONFIG_DIRS", value)
        assert _outcome(xdg.site_config_folders, "heartbeat") == _outcome(theirs, "heartbeat"), value
