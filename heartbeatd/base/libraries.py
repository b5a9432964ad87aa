"""Loading libraries without the optional parts that they take if they can, and that cost us time and memory."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType


def load_without(library: str, *unwanted: str) -> None:
    """Whatever needs one of those later can still import it."""
    hidden = [name for name in unwanted if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        import_module(library)
    finally:
        for name in hidden:
            del sys.modules[name]


@contextmanager
def putting_off(*names: str) -> Iterator[None]:
    """Whatever imports one of these modules in here gets a stand-in, which loads it when it is first used."""
    stand_ins = [sys.modules.setdefault(name, _StandIn(name)) for name in names]
    try:
        yield
    finally:
        for each in stand_ins:
            _withdraw(each)


class _StandIn(ModuleType):
    """importlib's LazyLoader would not do: an `import` statement counts as a use of its modules."""

    def __getattr__(self, attribute: str) -> object:
        _withdraw(self)
        return getattr(import_module(self.__name__), attribute)


def _withdraw(module: ModuleType) -> None:
    if isinstance(module, _StandIn) and sys.modules.get(module.__name__) is module:
        del sys.modules[module.__name__]
