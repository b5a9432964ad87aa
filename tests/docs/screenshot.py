"""Takes the README's picture of the demo. With a folder as its argument, it puts one of every screen there instead."""

import re
import sys
import tempfile
from itertools import product
from pathlib import Path

from support.browser import SIZES, THEMES, Visitor, launch, signed_in_cookies
from support.demo import BUSIEST, base_of, demo
from support.screens import one_of_each

PICTURE = Path(__file__).parents[2] / "docs/web.png"


def of_every_screen(visit, folder):
    folder.mkdir(parents=True, exist_ok=True)
    screens = one_of_each(visit().request, visit.base, *BUSIEST)
    for width, theme in product(SIZES, THEMES):
        page = visit("", width, theme)
        for pattern, address in screens.items():
            page.goto(address)
            name = "-".join(re.findall(r"\w+", pattern.removeprefix("/agents"))) or "overview"
            page.screenshot(path=folder / f"{name}.{width}.{theme}.png", full_page=True)
        page.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home, demo(home) as (_, printed), launch() as browser:
        visit = Visitor(browser, base_of(printed[-1]), signed_in_cookies(browser, printed[-1]))
        if sys.argv[1:]:
            of_every_screen(visit, Path(sys.argv[1]))
        else:
            visit().screenshot(path=PICTURE, full_page=True)
        visit.close()
