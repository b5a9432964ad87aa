"""The words that text is indexed and searched by. No I/O.

SQLite's own tokenizers see a CJK sentence as one word, so the splitting is done here. A term holds no punctuation,
which also keeps a query from being read as FTS5 syntax.
"""

import re
import unicodedata

_UNSPACED = "\u0e00-\u0eff\u3040-\u30fa\u30fc-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0002fa1f"
_VOWEL_SIGNS = "\u0900-\u0963\u0966-\u0dff"  # Indic scripts, whose marks `\w` leaves out.
_RUN = re.compile(rf"([{_UNSPACED}]+)|((?:[^\W_{_UNSPACED}]|[{_VOWEL_SIGNS}])+)")
_ACCENTS = re.compile("[\u0300-\u036f\u0591-\u05c7\u064b-\u065f]")
_STROKES = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "ı": "i", "æ": "ae", "œ": "oe"})
_GRAMMAR = re.compile("[\u3040-\u309f的了吗呢是]")  # Hiragana and particles mostly join words, rather than name things.
_LONGEST = 64

# They say nothing about what a message is about.
_COMMON = """
a about after again all also am an and any anything are as at be because been before being but by can could d did didn
do does doesn doing don done each else for from had has have he her here him his how i if in into is isn it its just ll
m me more most much my need no not nothing now of off on once one only or other our out over re s same she should so
some something such t than that the their them then there these they this those to too up us ve very was we were what
when where which while who whom why will with would yes yet you your
hello hey hi ok okay please thank thanks morning good today tomorrow yesterday first last next new
answer ask check find get give go help know let like look make recall remember remind reply say see show take tell
think try use want write
das dem den der des ein eine ich ist mit nicht und von wie zu au ce de du en est et il je la le les pas pour que qui
un une como con del el es las los para por se una y
"""
COMMON = frozenset(_COMMON.split())


def indexed(text: str) -> str:
    """Unspaced scripts give every character and every pair of neighbours."""
    found: list[str] = []
    for unspaced, word in _runs(text):
        found += [*unspaced, *_pairs(unspaced)] if unspaced else [word[:_LONGEST]]
    return " ".join(found)


def sought(text: str, telling_only: bool) -> list[str]:
    """Each term once. Common ones count only if there are no others, and never with `telling_only`."""
    found: list[str] = []
    for unspaced, word in _runs(text):
        found += (_pairs(unspaced) or [unspaced]) if unspaced else [word[:_LONGEST]]
    telling = [term for term in found if term not in COMMON and not _GRAMMAR.search(term)]
    if telling_only:
        return list(dict.fromkeys(term for term in telling if not (term.isdigit() and len(term) < 3)))
    return list(dict.fromkeys(telling or found))


def plain(text: str) -> list[str]:
    """Its words in order. In unspaced scripts each character is one."""
    return [each for unspaced, word in _runs(text) for each in (unspaced or [word])]


def _runs(text: str) -> list[tuple[str, str]]:
    if text.isascii():
        return _RUN.findall(text.lower())
    plain = _ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold()).translate(_STROKES)
    return _RUN.findall(unicodedata.normalize("NFC", plain))


def _pairs(run: str) -> list[str]:
    return [run[at : at + 2] for at in range(len(run) - 1)]
