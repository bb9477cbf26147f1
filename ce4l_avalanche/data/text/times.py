"""A column of dates or numbers, as people write them."""

import re
from collections.abc import Collection

import pandas as pd

from ...errors import InputError

_NUMBERS = {
    mark: re.compile(rf"[+-]?(\d+|[1-9]\d{{0,2}}([{thousands}\s]\d{{3}})+)([{mark}]\d+)?([eE][+-]?\d+)?")
    for mark, thousands in ((".", ","), (",", "."))
}
"""By the mark before the decimals."""
_YEAR_LAST = re.compile(r"(\d\d?)([./-]) ?(\d\d?)[./-] ?(\d{4})")
_MONTH_AND_YEAR = re.compile(r"(0?[1-9]|1[0-2])[./-]((?:19|20)\d\d)")
_YEAR_AND_MONTH = re.compile(r"(19|20)\d\d\.(0?[1-9]|1[0-2])")
_DIGITS_YEAR_FIRST = re.compile(r"(19|20)\d\d([01]\d[0-3]\d)?")
_DIGITS_YEAR_LAST = re.compile(r"[0-3]?\d[0-3]\d(19|20)\d\d")
_EXIF_DAY = re.compile(r"^(\d{4}):(\d\d):(\d\d)")
_BEFORE_AN_OFFSET = re.compile(r"(GMT|UTC)(?=[+-])", re.IGNORECASE)


def _is_number(cell: str) -> bool:
    return any(number.fullmatch(cell) for number in _NUMBERS.values())


def _numbers(cells: Collection[str], column: str) -> dict[str, float]:
    """A column that can be read in two ways must sort alike in both."""
    months_of_two_widths = all(map(_YEAR_AND_MONTH.fullmatch, cells)) and len(set(map(len, cells))) > 1
    if months_of_two_widths or all(map(_DIGITS_YEAR_LAST.fullmatch, cells)):
        raise InputError(f"The {column} {max(cells)!r} may be a number or a date. Write dates as YYYY-MM-DD.")
    readings = [
        {cell: float(re.sub(rf"[^\deE+\-{mark}]", "", cell).replace(",", ".")) for cell in cells}
        for mark, number in _NUMBERS.items()
        if all(map(number.fullmatch, cells))
    ]
    if len({tuple(sorted(cells, key=reading.__getitem__)) for reading in readings}) != 1:
        cell = next(cell for cell in cells if "," in cell or "." in cell)
        raise InputError(
            f"In the {column} {cell!r}, ',' or '.' may mark decimals or thousands. Write all with as many decimals."
        )
    return readings[0]


def _day_comes_first(cells: Collection[str], column: str) -> bool:
    """Of the dates such as 03/04/2021, one that can be read only one way decides for all. Dots put the day first."""
    dates = [match for cell in cells if (match := _YEAR_LAST.match(cell))]
    day_first = [date[0] for date in dates if int(date[1]) > 12]
    month_first = [date[0] for date in dates if int(date[3]) > 12]
    if day_first and month_first:
        raise InputError(f"The {column} has both {day_first[0]!r} and {month_first[0]!r}. Write dates as YYYY-MM-DD.")
    unclear = [date[0] for date in dates if date[2] != "." and int(date[1]) != int(date[3])]
    if unclear and not day_first and not month_first:
        raise InputError(f"In the {column} {unclear[0]!r}, the day or the month may come first. Write YYYY-MM-DD.")
    return not month_first


def _for_pandas(cell: str, day_first: bool) -> str:
    """Unaided, it would take a camera's 2021:03:25 for a time of day, and GMT+9 for nine hours behind."""
    if month := _MONTH_AND_YEAR.fullmatch(cell):
        return month.expand(r"\2-\1-1")
    cell = _YEAR_LAST.sub(r"\4-\3-\1" if day_first else r"\4-\1-\3", cell)
    return _BEFORE_AN_OFFSET.sub("", _EXIF_DAY.sub(r"\1-\2-\3", cell))


def _dates(cells: Collection[str], column: str) -> dict[str, float]:
    day_first = _day_comes_first(cells, column)
    written = [_for_pandas(cell, day_first) for cell in cells]
    dates = pd.to_datetime(written, format="mixed", utc=True, errors="coerce")
    for cell, date in zip(cells, dates, strict=True):
        # What a cell lacks is filled in from today. A time zone can move it into the next year or the last.
        if pd.isna(date) or not any(abs(int(year) - date.year) <= 1 for year in re.findall(r"\d{4}", cell)):
            raise InputError(
                f"The {column} must be all numbers, or all dates with a year of four digits, such as 2021-03-25. "
                f"It has {cell!r}."
            )
    return {cell: date.timestamp() for cell, date in zip(cells, dates, strict=True)}


def read_times(cells: Collection[str], column: str) -> dict[str, float]:
    """For each of the `cells`, a number that sorts as it does. A date without a time zone is in UTC."""
    look_like_dates = any(all(map(date.fullmatch, cells)) for date in (_MONTH_AND_YEAR, _DIGITS_YEAR_FIRST))
    if all(map(_is_number, cells)) and not look_like_dates:
        return _numbers(cells, column)
    return _dates(sorted(cells, key=_is_number), column)
