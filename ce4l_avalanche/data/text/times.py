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


def _is_number(cell: str) -> bool:
    return any(number.fullmatch(cell) for number in _NUMBERS.values())


def _numbers(cells: Collection[str], column: str) -> dict[str, float]:
    """A column that can be read in both ways has decimal points, unless it has a comma."""
    marks = [mark for mark, number in _NUMBERS.items() if all(map(number.fullmatch, cells))]
    with_comma = [cell for cell in cells if "," in cell]
    if not marks or (len(marks) > 1 and with_comma):
        cell = (with_comma or [cell for cell in cells if "." in cell])[0]
        raise InputError(f"In the {column} {cell!r}, ',' or '.' may mark decimals or thousands. Write plain numbers.")
    return {cell: float(re.sub(rf"[^\deE+\-{marks[0]}]", "", cell).replace(",", ".")) for cell in cells}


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


def _dates(cells: Collection[str], column: str) -> dict[str, float]:
    order = r"\4-\3-\1" if _day_comes_first(cells, column) else r"\4-\1-\3"
    written = [
        month.expand(r"\2-\1-1") if (month := _MONTH_AND_YEAR.fullmatch(cell)) else _YEAR_LAST.sub(order, cell)
        for cell in cells
    ]
    dates = pd.to_datetime(written, format="mixed", utc=True, errors="coerce")
    for cell, date in zip(cells, dates, strict=True):
        if pd.isna(date) or not re.search(r"\d{4}", cell):
            raise InputError(
                f"The {column} must be all numbers, or all dates with a year of four digits, such as 2021-03-25. "
                f"It has {cell!r}."
            )
    return {cell: date.timestamp() for cell, date in zip(cells, dates, strict=True)}


def read_times(cells: Collection[str], column: str) -> dict[str, float]:
    """For each of the `cells`, a number that sorts as it does. A date without a time zone is in UTC."""
    if all(map(_is_number, cells)) and not all(map(_MONTH_AND_YEAR.fullmatch, cells)):
        return _numbers(cells, column)
    return _dates(sorted(cells, key=_is_number), column)
