"""Reading layers of TOML into a typed structure, with errors that name the file and the key."""

import re
import tomllib
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from heartbeatd.base.errors import SettingsError, suggest
from heartbeatd.base.text import decode
from heartbeatd.store.files import read_regular

T = TypeVar("T")
Table = dict[str, Any]


class Section(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A table of a settings file. An unknown key in it is an error."""


def about(description: str, **limits: Any) -> Any:
    """Annotates a setting. The reference in the docs is made from these."""
    return msgspec.Meta(description=description, **limits)


def load_layers(kind: type[T], files: Iterable[Path], overrides: Mapping[str, Any] | None = None) -> T:
    """Later layers win. Tables are merged key by key; lists are replaced whole."""
    merged: Table = {}
    for path in files:
        merged = _merge(merged, _read(path))
        _convert(merged, kind, str(path))  # After each layer, so that the error names the file at fault.
    return _convert(_merge(merged, overrides or {}), kind, "the command line or environment")


def keys_set_in(files: Iterable[Path], section: str) -> set[str]:
    """The keys of a section that any of these valid files sets, even to the default."""
    return {key for path in files for key in _read(path).get(section, {})}


def _read(path: Path) -> Table:
    try:
        text = decode(read_regular(path)).replace("\r\n", "\n").replace("\r", "\n")
        return tomllib.loads(text)
    except FileNotFoundError:
        return {}
    except OSError as error:
        raise SettingsError(f"cannot read the settings in {path}: {error.strerror}") from None
    except tomllib.TOMLDecodeError as error:
        raise SettingsError(f"cannot read the settings in {path}: {error}. {_hint(str(error), text)}") from None


def _hint(error: str, text: str) -> str:
    """Pasting from a page or a chat brings along things that are easy to overlook."""
    if "overwrite" in error or "twice" in error:
        return "That key or [section] is in the file twice: join the two"
    if place := re.search(r"at line (\d+), column (\d+)", error):
        rest = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :]
        if rest.startswith(("```", "~~~")):
            return "That line is a Markdown fence: remove it"
        if rest and unicodedata.category(rest[0]) in ("Zs", "Cf") and rest[0] != " ":
            return f"There is an invisible {unicodedata.name(rest[0])} there: remove it, or type a plain space"
    return 'The file is TOML, and text needs straight quotes: key = "x"'


def _merge(under: Mapping[str, Any], over: Mapping[str, Any]) -> Table:
    both = {key for key in over if isinstance(over[key], dict) and isinstance(under.get(key), dict)}
    return {**under, **over, **{key: _merge(under[key], over[key]) for key in both}}


def _convert(table: Table, kind: type[T], origin: str) -> T:
    try:
        return msgspec.convert(table, kind, dec_hook=lambda custom, value: custom.parse(value), strict=False)
    except msgspec.ValidationError as error:
        raise SettingsError(f"cannot use the settings in {origin}: {_explain(str(error), table, kind)}") from None


def _explain(error: str, table: Table, kind: type) -> str:
    problem, _, place = error.partition(" - at `$")
    key = place.rstrip("`").lstrip(".")
    known = dict(settings_of(kind))
    if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", problem):
        key = f"{key}.{unknown[1]}".lstrip(".")
        misplaced = [name for name in known if name.rpartition(".")[2] == unknown[1]]
        hint = f" Did you mean {misplaced[0]}?" if misplaced else suggest(_general(key), known)
        if misplaced and "." not in misplaced[0]:
            hint += " That goes above the first [section]."
        return f"unknown key {key}{_item_name(key, table)}.{hint or f' The nearest is {_nearest(key, known)}.'}"
    if choices := getattr(getattr(known.get(_general(key)), "bare", None), "values", None):
        problem += f". Choose from {', '.join(map(str, choices))}"
    return f"{key}{_item_name(key, table)}: {problem}" if key else problem


def _general(key: str) -> str:
    return re.sub(r"\[\d+\]", "[]", key).replace("[...]", ".NAME")


def _nearest(key: str, known: Iterable[str]) -> str:
    from difflib import get_close_matches

    return get_close_matches(_general(key), list(known), n=1, cutoff=0)[0]


def _item_name(key: str, table: Table) -> str:
    """People know an item of a list by its name, not by its index."""
    found = re.match(r"(\w+)\[(\d+)\]", key)
    item = table[found[1]][int(found[2])] if found else None
    return f" (named {item['name']!r})" if isinstance(item, dict) and "name" in item else ""


class Setting(msgspec.Struct):
    """One key, for errors and the reference. `bare` is its type without the annotation."""

    bare: Any
    description: str
    default: Any


def settings_of(kind: Any, prefix: str = "") -> Iterator[tuple[str, Setting]]:
    """Every dotted key of a structure, sections included."""
    from msgspec import inspect

    structure = kind if isinstance(kind, inspect.StructType) else inspect.type_info(kind)
    assert isinstance(structure, inspect.StructType)
    for field in structure.fields:
        key, bare, description = prefix + field.encode_name, field.type, ""
        if isinstance(bare, inspect.Metadata):
            description = (bare.extra_json_schema or {}).get("description", "")
            bare = bare.type
        default = field.default_factory() if callable(field.default_factory) else field.default
        yield key, Setting(bare, description, default)
        for inner in getattr(bare, "types", [bare]):
            if isinstance(inner, inspect.StructType):
                yield from settings_of(inner, f"{key}.")
            elif isinstance(item := getattr(inner, "item_type", None), inspect.StructType):
                yield from settings_of(item, f"{key}[].")
            elif isinstance(item := getattr(inner, "value_type", None), inspect.StructType):
                yield from settings_of(item, f"{key}.NAME.")
