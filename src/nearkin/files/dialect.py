"""Finding the separator of a text table."""

import re
from collections import Counter
from itertools import islice

from nearkin.columns.numbers import is_number
from nearkin.columns.table import name_key
from nearkin.files.options import ReadOptions

SPACES = " "  # runs of spaces and tabs
_ONE_COLUMN = "\t"
_SEPARATORS = ",;\t|"
_SAMPLED_LINES, _SAMPLED_WIDTH = 60, 2000
# What stands inside quotes or brackets says nothing about the separator.
_ENCLOSED = re.compile(r'(?<![^,;|\s])(?:"[^"]*+(?:""[^"]*+)*+"|\[[^]\n]*+\])(?![^,;|\s])')


def _sample(text: str) -> list[str]:
    """The first lines, less any title or header, and with nothing that could pass for a quote."""
    lines = (line for line in re.split(r"[\r\n]+", _ENCLOSED.sub("a", text)) if line.strip())
    lines_kept = list(islice(lines, _SAMPLED_LINES))
    return [re.sub("['\"~\\\\]", "", line[:_SAMPLED_WIDTH]) for line in lines_kept]


def _is_spaced(lines: list[str], others: list[str]) -> bool:
    """Whether spaces cut the lines evenly, and into values and not into words."""
    rows = [line.split() for line in lines]
    width, count = Counter(map(len, reversed(rows))).most_common(1)[0]
    is_cut = any(len(line) > _SAMPLED_WIDTH - 100 for line in lines)
    if width < 2 or (count <= 0.7 * len(rows) and not is_cut):
        return False
    words = [word for word in rows[-1] if not is_number(word)]
    if not others:
        return len(words) < len(rows[-1]) or count == len(rows) > 3
    return 2 * len(words) < width and not any(sep in word for word in words for sep in others)


def find_separator(text: str, options: ReadOptions) -> str:
    """Of the characters that most lines have, the library chooses the most consistent."""
    lines = _sample(text)
    if not lines or [name_key(lines[0])] == list(map(name_key, options.expected_names)):
        return _ONE_COLUMN
    body = lines[len(lines) // 3 :]  # below any title
    candidates = [sep for sep in _SEPARATORS if 2 * sum(sep in line for line in body) >= len(body)]
    if options.decimal == "," and '"' not in text and "," in candidates:
        candidates.remove(",")
    may_be_one_text = 1 in options.expected_widths and not all(map(is_number, lines[-1].split()))
    if not may_be_one_text and _is_spaced(lines, candidates):
        return SPACES
    if len(candidates) < 2:
        # In one column, the odd comma belongs to a number or a sentence.
        return candidates[0] if candidates else "," if "\t" in text else _ONE_COLUMN
    from clevercsv import Detector  # slow to import

    dialect = Detector().detect("\n".join(lines), delimiters=candidates, method="consistency")
    return (dialect and dialect.delimiter) or candidates[-1]
