"""Finds the web page's screens as a person does, by following links."""

import html
import pkgutil
import re
from importlib import import_module
from urllib.parse import urljoin, urlsplit

from heartbeatd.gateway.web import screens


def patterns():
    """The addresses that the page has, such as "/agents/{agent}/queue"."""
    modules = (import_module(f"{screens.__name__}.{each.name}") for each in pkgutil.iter_modules(screens.__path__))
    found = (route for module in modules if hasattr(module, "routes") for route in module.routes.all)
    return [pattern for method, pattern, _ in found if method == "GET"]


def one_of_each(requests, base, *first):
    """For each pattern, the first address that links lead to. `requests` is a signed-in page's `request`."""
    shapes = {each: re.sub(r"\{\w+(?::([^}]+))?\}", lambda part: part[1] or "[^/]+", each) for each in patterns()}
    found, waiting = {}, [urljoin(base, each) for each in ("", *first)]
    tried = set()
    while waiting:
        address = waiting.pop(0)
        path = "/" + urlsplit(address).path.removeprefix(urlsplit(base).path)
        pattern = next((each for each, shape in shapes.items() if re.fullmatch(shape, path)), None)
        agent = path.split("/")[2] if path.startswith("/agents/") else ""
        if not address.startswith(base) or not pattern or (pattern, agent) in tried:
            continue
        tried.add((pattern, agent))
        answer = requests.get(address)
        assert answer.ok, f"{address}: {answer.status}"
        if answer.headers["content-type"].startswith("text/html"):
            found.setdefault(pattern, address)
            links = re.findall(r'<a [^>]*href="([^"#]+)', answer.text())
            waiting += [urljoin(answer.url, html.unescape(link)) for link in links]
    return found
