"""Turns a `Page` into HTML, and holds the static files."""

import zlib
from contextvars import ContextVar
from functools import cache
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from heartbeatd.base.text import mend
from heartbeatd.gateway.web.filters import FILTERS
from heartbeatd.gateway.web.keys import form_token
from heartbeatd.gateway.web.screen import Page, Visit, path, run_path, thread_path

_FOLDER = Path(__file__).parent
_visit: ContextVar[Visit] = ContextVar("visit")  # For macros, which do not see a template's values.


def render(page: Page, visit: Visit, flash: str = "") -> bytes:
    """`flash` tells of the action that led here."""
    _visit.set(visit)
    return mend(_environment().get_template(page.template).render(page.values, visit=visit, flash=flash)).encode()


@cache
def static_files() -> dict[str, bytes]:
    return {each.name: each.read_bytes() for each in (_FOLDER / "static").iterdir()}


@cache
def _static_path(name: str) -> str:
    """It changes with the file, so a browser may keep that for good."""
    return path("static", name, v=f"{zlib.crc32(static_files()[name]):x}")


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(_FOLDER / "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters |= FILTERS
    environment.globals |= {
        "url": lambda *parts, **query: _visit.get().url(path(*parts, **query)),
        "run_url": lambda *names, **query: _visit.get().url(run_path(*names, **query)),
        "thread_url": lambda *names, **query: _visit.get().url(thread_path(*names, **query)),
        "static": lambda name: _visit.get().url(_static_path(name)),
        "form_token": lambda: form_token(_visit.get().key),
        "here": lambda: _visit.get().form.get("back") or _visit.get().here,
    }
    environment.globals["ui"] = environment.get_template("ui.html").module
    return environment


def warm_up() -> None:
    """Compiles every template, so that no first visit is slow."""
    for name in _environment().list_templates():
        _environment().get_template(name)
