"""Loading libraries without the optional parts that they take if they can, and that cost us time and memory."""

import sys
from importlib import import_module


def load_without(library: str, *unwanted: str) -> None:
    """Whatever needs one of those later can still import it."""
    hidden = [name for name in unwanted if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        import_module(library)
    finally:
        for name in hidden:
            del sys.modules[name]
