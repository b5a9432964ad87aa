"""See `heartbeatd.plugins.hooks.runner`."""

import sys

from heartbeatd.plugins.hooks.runner import main

if __name__ == "__main__":
    main(*sys.argv[1:])
