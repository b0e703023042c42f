"""Users' text in files that a spreadsheet may open."""

import re

# What a spreadsheet would run as a formula. A signed number is harmless. Text that has apostrophes
# before a formula gains one more, so that `unescaped` can tell it from text that was escaped here.
_FORMULA = re.compile(r"(?![-+]?[0-9]*\.?[0-9]+(?:[eE][-+]?[0-9]+)?\Z)'*\s*[-+=@]")
# Its spaces stop at the end of a line, or a column of empty cells would take quadratic time.
_SUSPECT = re.compile(r"\n'*[^\S\n]*[-+=@]")


def escaped(text: str) -> str:
    """`text`, after an apostrophe if a spreadsheet would take it for a formula.

    >>> escaped("=1+1"), escaped("-1")
    ("'=1+1", '-1')
    """
    return f"'{text}" if _FORMULA.match(text) else text


def unescaped(text: str) -> str:
    """The inverse of `escaped`."""
    return text[1:] if text.startswith("'") and _FORMULA.match(text[1:]) else text


def all_escaped(texts: list[str]) -> list[str]:
    """`escaped` for a long column. One search usually shows that no cell needs it."""
    return [*map(escaped, texts)] if _SUSPECT.search("\n" + "\n".join(texts)) else texts
