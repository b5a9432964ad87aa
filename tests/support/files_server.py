"""A folder, served over HTTP on loopback."""

from functools import partial
from http.server import SimpleHTTPRequestHandler

from support.web import serving_with


class _Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


def serving(folder):
    return serving_with(partial(_Quiet, directory=folder))
