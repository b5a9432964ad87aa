"""`runner FILE` prints the names that a Python hook file registers. `runner FILE N` calls its Nth handler.

That makes a handler look like an executable hook: the event comes on stdin, and its messages go to stdout.
"""

import json
import os
import sys
from importlib.util import module_from_spec, spec_from_file_location

from heartbeatd.plugins.hooks.handlers import HookEvent, HooksSystem, call


def main(file: str, number: str = "") -> None:
    given = sys.stdin.read()
    with open(os.dup(1), "w") as results:
        os.dup2(2, 1)  # What the hook prints is not a result.
        handlers = _load(file).handlers
        if not number:
            return json.dump([name for name, _ in handlers], results)
        event = HookEvent(**json.loads(given))
        try:
            return call(handlers[int(number)][1], event)
        finally:
            json.dump({"messages": event.messages}, results, default=str)


def _load(file: str) -> HooksSystem:
    sys.dont_write_bytecode = True
    sys.path.append(os.path.dirname(file))  # For the modules beside it.
    spec = spec_from_file_location("heartbeat_hook", file)
    assert spec and spec.loader
    module = sys.modules[spec.name] = module_from_spec(spec)
    spec.loader.exec_module(module)
    hooks = HooksSystem()
    if hasattr(module, "register"):
        module.register(hooks)
    return hooks


if __name__ == "__main__":
    main(*sys.argv[1:])
