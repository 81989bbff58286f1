"""A column's cells as numbers, dates or categories, whether a file or a DataFrame gave them."""

import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

# What pandas reads as missing, in lower case.
MISSING = frozenset(
    {"", "na", "n/a", "#na", "#n/a", "#n/a n/a", "<na>", "nan", "-nan", "null", "none"}
    | {"1.#ind", "-1.#ind", "1.#qnan", "-1.#qnan"}
)
_LONGEST_NUMBER = 400
# With a unit or thousands separators; or a date or a time. As categories they lose their order.
_AMOUNT = re.compile(
    r"[-+−(]?[^\w\s<>≤≥]?\s?-?\d[\d.,'\s]*([^\w\s+]|\s[^\W\d]{1,3})?\)?"
    r"|\d{1,4}[-/.]\w{1,3}[-/.]\d{1,4}.*|\d{1,2}:\d\d.*"
)
_DATE = re.compile(r"\w{1,9}[-/. ]\w{1,9}([-/. ]|, )\d{1,4}([ T]\d.*)?")
_ORDERS = {"dmy": "{d}{s}{m}{s}{y}", "mdy": "{m}{s}{d}{c}{y}", "ymd": "{y}{s}{m}{s}{d}"}
_TIMES = "", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"
ISO, _ISO_DAY = "ISO8601", r"\d{4}-\d\d-\d\d"


def as_words(cells: pd.Series) -> tuple[np.ndarray, pd.Series]:
    """For each cell a number, and the text of each number. Work on that text is done once."""
    codes, values = pd.factorize(cells)
    words = pd.Series([*(str(value).strip() for value in values), ""], dtype=object)
    return codes % len(words), words


def as_numbers(cells: pd.Series, decimal: str) -> tuple[np.ndarray, np.ndarray]:
    """float64, with NaN for a cell that is missing or no number; and which cells are the latter."""
    if pd.api.types.is_numeric_dtype(cells):
        values = cells.to_numpy(np.float64, na_value=np.nan)
        filled = ~np.isnan(values)
    else:
        codes, words = as_words(cells)
        words = words.str.lower().replace({"true": "1", "false": "0"})
        # Swapping the marks makes the other one, a thousands separator, fail to parse.
        pointed = words.str.translate(str.maketrans({decimal: ".", ".": decimal, "−": "-"}))
        parsed = pd.to_numeric(pointed.where(words.str.len() < _LONGEST_NUMBER), errors="coerce")
        values = parsed.to_numpy(np.float64)[codes]
        filled = ~words.isin({*MISSING, "?", "-"}).to_numpy()[codes]
    good = np.abs(values) < 1e18
    return values if good.all() else np.where(good, values, np.nan), filled & ~good


def is_mostly_amounts(cells: pd.Series, values: np.ndarray, stray: np.ndarray) -> bool:
    """For the results of `as_numbers`: whether the stray cells are faults, and no categories."""
    numbers, (codes, words) = np.isfinite(values).sum(), as_words(cells[stray])
    amounts = words.str.fullmatch(_AMOUNT.pattern).to_numpy(bool)[codes].sum()
    if numbers >= len(codes):
        return True
    return bool(cells.nunique() > 2 and numbers + amounts > len(codes) - amounts)


def as_days(cells: pd.Series, form: str) -> tuple[np.ndarray, np.ndarray]:
    """As `as_numbers`, in days since 1970. Dates that start with their year always fit."""
    codes, words = as_words(cells)
    has_day = words.str.match(_ISO_DAY)
    own, iso = (
        (pd.to_datetime(part, format=how, errors="coerce", utc=True) - pd.Timestamp(0, tz="UTC"))
        .dt.total_seconds()
        .to_numpy()
        for part, how in ((words.where(has_day | (form != ISO)), form), (words.where(has_day), ISO))
    )
    days = np.where(np.isnan(own), iso, own) / 86_400
    return days[codes], (np.isnan(days) & ~words.str.lower().isin(MISSING).to_numpy())[codes]


def date_formats(cells: pd.Series, order: str) -> list[str]:
    """Those that fit the most cells, if that is over half; of equal readings, only one."""
    words = as_words(cells)[1]
    words = words[~words.str.lower().isin(MISSING)]
    dates = words[words.str.fullmatch(_DATE.pattern).to_numpy(bool)]
    if len(dates) <= len(words) / 2:
        return []
    forms = (
        pattern.format(d="%d", m=month, y=year, s=s, c=last) + time
        for name, pattern in _ORDERS.items()
        if order in ("auto", name)
        for s in sorted(set("-/. ").intersection(dates.iloc[0]))
        for month, year, last in itertools.product(("%m", "%b", "%B"), ("%Y", "%y"), (s, ", "))
        for time in (_TIMES if ":" in dates.iloc[0] else _TIMES[:1])
    )
    tried = [ISO] if re.match(_ISO_DAY, dates.iloc[0]) else dict.fromkeys(forms)
    days = {form: as_days(dates, form)[0] for form in tried if not as_days(dates[:1], form)[1][0]}
    fits = {form: int(np.isfinite(values).sum()) for form, values in days.items()}
    most = max([*fits.values(), len(words) // 2 + 1])
    return [*{days[form].tobytes(): form for form in days if fits[form] == most}.values()]


def category_key(word: str, match_case: bool = False) -> str:
    """Oak, OAK and "oak." are one category, as are 7 and 7.0. A and a, or AaB and aab, are two."""
    word = " ".join(unicodedata.normalize("NFKC", word).split())
    word = re.sub(r"(?<=[^\W\d]{3})\.$", "", re.sub(r"^(-?\d+)\.0$", r"\1", word))
    is_word = len(word) > 1 and word in (word.upper(), word.title(), word.capitalize())
    return word.lower() if is_word and not match_case else word


def spellings(cells: pd.Series, key: Callable[[str], str]) -> dict[str, Counter[str]]:
    """By a category's key, how often each way to write it comes."""
    codes, words = as_words(cells)
    found: dict[str, Counter[str]] = {}
    for word, count in zip(words, np.bincount(codes, minlength=len(words)).tolist(), strict=True):
        if count:
            found.setdefault(key(word), Counter())[word] += count
    return found


def category_codes(
    cells: pd.Series, categories: Sequence[Any], key: Callable[[str], str], empty: int = -1
) -> np.ndarray:
    """Each cell's place in `categories`, or -1 where it has none."""
    codes, words = as_words(cells)
    exact = {str(name): place for place, name in enumerate(categories)}
    by_key = {key(name): place for name, place in exact.items()}
    if pd.api.types.is_numeric_dtype(cells):  # a DataFrame has made 7 of 007
        values = pd.to_numeric(pd.Series(list(exact), dtype=object), errors="coerce")
        by_key = {key(str(float(value))): place for place, value in enumerate(values)} | by_key
    exact[""] = exact.get("", empty)
    return np.array([exact.get(word, by_key.get(key(word), -1)) for word in words])[codes]
