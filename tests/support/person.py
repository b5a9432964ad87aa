"""Using the web page over plain HTTP."""

import re
from urllib.parse import urlencode, urljoin


class Person:
    """Signed in, with a browser that runs no script."""

    def __init__(self, gateway):
        self.gateway = gateway
        self.link = link_of(gateway)
        self.given = gateway.request(self.link, token=None).headers["Set-Cookie"]
        self.cookie = self.given.partition(";")[0]
        self.csrf = re.search(r'name="csrf" value="(\w+)"', self.get("account").text)[1]

    def get(self, path, **headers):
        return self.gateway.request(urljoin("/ui/", path), token=None, Cookie=self.cookie, **headers)

    def post(self, path, headers=None, **fields):
        headers = {"Cookie": self.cookie, "Content_Type": "application/x-www-form-urlencoded", **(headers or {})}
        return self.gateway.request(f"/ui/{path}", urlencode({"csrf": self.csrf, **fields}), token=None, **headers)


def link_of(gateway):
    return re.search("/ui/.*", gateway.sandbox.ctl("web", "--print").stdout.splitlines()[-1])[0]
