"""A column's categories: which texts are missing values, and which are slips for another."""

import re
from collections import Counter
from contextlib import suppress
from functools import cached_property

from nearkin.arrays import Array
from nearkin.columns.cells import MISSING, Distinct
from nearkin.columns.notes import Note, listed
from nearkin.columns.table import name_key

_TRUTHS = {"true": "1", "false": "0"}
_MIN_WORD_LENGTH = 4  # shorter texts may be codes, in which case matters
_RARE = 10  # a slip is at most this fraction as common as the usual spelling


def _is_code_among_codes(counts: dict[str, int]) -> bool:
    """Whether NA is a code like the column's others, as in the regions EU, AS and NA."""
    others = [text for text in counts if text not in MISSING]
    are_codes = all(re.fullmatch("[A-Z]{2,5}", text) for text in others)
    return are_codes and any(len(text) == 2 for text in others) and not {"YES", "NO"} & set(others)


def _spelling_key(text: str) -> str:
    key = re.sub(r"(?<=[^\W\d])\.$", "", name_key(text))
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", key)  # 1.0 is the class 1


def _is_plain_slip(text: str, usual: str, counts: dict[str, int]) -> bool:
    is_rare = counts[text] * _RARE <= counts[usual] or (counts[text] == 1 and counts[usual] >= 3)
    is_word = len(text) >= _MIN_WORD_LENGTH or text.casefold() in ("yes", "no")
    words = (one[1:] for spelling in (text, usual) for one in re.findall(r"[^\W\d_]+", spelling))
    is_plainly_cased = all(rest in (rest.lower(), rest.upper()) for rest in words)
    return is_rare or (is_word and is_plainly_cased) or text.casefold() != usual.casefold()


def _slips(counts: dict[str, int]) -> dict[str, str]:
    """Each slip's usual spelling. If case tells any two categories apart, there are none."""
    spellings: dict[str, str] = {}
    slips = {}
    for text in sorted(counts, key=lambda text: (-counts[text], text)):
        if (usual := spellings.setdefault(_spelling_key(text), text)) != text:
            slips[text] = usual
    return slips if all(_is_plain_slip(*pair, counts) for pair in slips.items()) else {}


def read_categories(
    distinct: Distinct, name: str, renames: dict[str, str] | None = None
) -> tuple[Array, list[Note]]:
    """Each row's category or None, and what was decided. ``renames`` overrule any decision."""
    texts, renames, notes = distinct.texts.to_pylist(), renames or {}, []
    counts = dict(zip(texts, distinct.counts.tolist(), strict=True))
    missing = set(MISSING) - set(renames)
    if "NA" in counts and "NA" in missing and _is_code_among_codes(counts):
        missing.remove("NA")
        notes.append(Note(f"{name!r}: NA was read as a code like the others, and not as missing"))
    slips = _slips({text: count for text, count in counts.items() if text not in missing})
    slips = {slip: usual for slip, usual in slips.items() if slip not in renames}
    if slips:
        merged = listed([f"{slip!r} as {usual!r}" for slip, usual in slips.items()])
        notes.append(Note(f"{name!r}: read {merged}"))
    usual = (slips.get(text, text) for text in texts)
    return distinct.objects(
        [None if text in missing else renames.get(text, text) for text in usual]
    ), notes


def read_texts(distinct: Distinct) -> Array:
    return distinct.objects(
        [None if text in MISSING else text for text in distinct.texts.to_pylist()]
    )


def _loose_key(text: str) -> str:
    """The same for 7, 007 and 7.0, and for true and 1, since programs change one into another."""
    key = name_key(text)
    if re.fullmatch(r"[-+]?\d{1,30}", key, re.ASCII):
        return str(int(key))
    with suppress(ValueError):
        return str(int(number)) if (number := float(key)).is_integer() else f"{number:.7g}"
    return _TRUTHS.get(key, key)


class Levels:
    """Finds a model's categories in new cells, under any spelling that leaves no doubt."""

    def __init__(self, levels: list[str]) -> None:
        self._levels = set(levels)

    @cached_property
    def _by_key(self) -> dict[str, str]:
        counts = Counter(map(_loose_key, self._levels))
        return {key: level for level in self._levels if counts[key := _loose_key(level)] == 1}

    def _level(self, text: str) -> str | None:
        if text in self._levels:
            return text
        return None if text in MISSING else self._by_key.get(_loose_key(text), text)

    def read(self, distinct: Distinct) -> Array:
        return distinct.objects(list(map(self._level, distinct.texts.to_pylist())))
