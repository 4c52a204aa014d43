"""Dates and times that are written as text."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from waveboost.structs.schema import DateOrder, TimeKind

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_MONTH_NUMBERS = {name[:length]: at for at, name in enumerate(_MONTHS, 1) for length in (3, 4, len(name))}
_MONTH_NAME = rf"(?P<month>{'|'.join(_MONTH_NUMBERS)})\.?"
_CLOCK = r"(?P<hours>\d{1,4}):(?P<minutes>[0-5]\d)(:(?P<seconds>[0-5]\d([.,]\d+)?))?(\s?(?P<half>[ap]m))?"
_ZONE = r"(?P<zone>z|utc|gmt|[+-]\d\d(:?\d\d)?)"
_DAYS = (
    r"(?P<year>[12]\d{3})([-/.])(?P<month>\d\d?)\2(?P<day>\d\d?)",
    r"(?P<day>\d\d?)\. ?(?P<month>\d\d?)\. ?(?P<year>[12]\d{3})",
    r"(?P<first>\d\d?)/(?P<second>\d\d?)/(?P<year>[12]\d{3}|\d\d)",
    r"(?P<first>\d\d?)-(?P<second>\d\d?)-(?P<year>[12]\d{3})",
    rf"(?P<day>\d\d?)[- ]?{_MONTH_NAME},?[- ]?(?P<year>[12]\d{{3}}|\d\d)",
    rf"{_MONTH_NAME} (?P<day>\d\d?),? (?P<year>[12]\d{{3}})",
)
_DATES = [re.compile(rf"{day}((t|,? +){_CLOCK} ?{_ZONE}?)?", re.IGNORECASE) for day in _DAYS]
_DURATION = re.compile(rf"((?P<days>-?\d{{1,6}}) days?(,? \+?|$))?({_CLOCK})?", re.IGNORECASE)
_ISO = re.compile(r"\d{4}-\d\d-\d\d($|[ T]\d\d)")
_DIGIT = re.compile(r"\d")
_LOOKED_AT = 200
_LAST_SHORT_YEAR = 68
"""As in POSIX, 68 is 2068 and 69 is 1969."""

Parts = dict[str, str]


def are_mostly_dates(texts: Sequence[str]) -> bool:
    sample = texts[:: len(texts) // _LOOKED_AT + 1]
    return 2 * sum(kind_of(text) == "dates" for text in sample) > len(sample)


def kind_of(text: str) -> TimeKind | None:
    if not _DIGIT.search(text):
        return None
    if _ISO.match(text) or _date_parts(text.strip()) is not None:
        return "dates"
    return None if _duration(text.strip()) is None else "durations"


def date_order(texts: Iterable[str]) -> DateOrder | None:
    """As the first date shows whose day is past the 12th."""
    for text in texts:
        parts = {} if _ISO.match(text) else _date_parts(text.strip()) or {}
        if "first" in parts and max(first := int(parts["first"]), int(parts["second"])) > 12:
            return "day first" if first > 12 else "month first"
    return None


def seconds_of(text: str, kind: TimeKind, order: DateOrder | None) -> float | None:
    """None for text that is not of that kind, or that needs an order and has none."""
    if kind == "durations":
        span = _duration(text.strip())
    else:
        try:
            moment = _moment(text.strip(), order)
        except ValueError:
            return None
        span = moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH
    return None if span is None else span.days * 86_400 + span.seconds + span.microseconds / 10**6


def complaint_about(text: str, kind: TimeKind, order: DateOrder | None) -> str:
    """Why `seconds_of` gave None, and what to do."""
    if kind == "durations":
        return "is not a time. Write it as 13:45:00, or leave it empty."
    if order is None and seconds_of(text, kind, "day first") is not None:
        return "could have the day or the month first, and no other date tells. Write dates as 2024-12-31."
    return "is not a date like the others. Write it as 2024-12-31 or 2024-12-31 13:45:00, or leave it empty."


def _date_parts(text: str) -> Parts | None:
    found = next(filter(None, (pattern.fullmatch(text) for pattern in _DATES)), None)
    return None if found is None else found.groupdict("")


def _moment(text: str, order: DateOrder | None) -> datetime:
    if _ISO.match(text):
        with suppress(ValueError):
            return datetime.fromisoformat(text)
    parts = _date_parts(text)
    if parts is None or ("first" in parts and order is None and int(parts["first"]) != int(parts["second"])):
        raise ValueError(text)
    if "first" in parts:
        names = ("day", "month") if order == "day first" else ("month", "day")
        parts.update(zip(names, (parts["first"], parts["second"]), strict=True))
    year, month = int(parts["year"]), _MONTH_NUMBERS.get(parts["month"].lower()) or int(parts["month"])
    if year < 100:
        year += 2000 if year <= _LAST_SHORT_YEAR else 1900
    zone = parts["zone"] if parts["zone"][1:3].isdecimal() else "Z"
    return datetime.fromisoformat(f"{year}-{month:02}-{int(parts['day']):02}T00:00{zone}") + _clock(parts)


def _duration(text: str) -> timedelta | None:
    parts = found.groupdict("") if text and (found := _DURATION.fullmatch(text)) else None
    if parts is None or (not parts["seconds"] and int(parts["hours"] or 0) > 24):  # Perhaps minutes.
        return None
    return timedelta(int(parts["days"] or 0)) + _clock(parts)


def _clock(parts: Parts) -> timedelta:
    hours = int(parts["hours"] or 0)
    if parts["half"]:
        hours = hours % 12 + 12 * (parts["half"].lower() == "pm")
    seconds = float(parts["seconds"].replace(",", ".") or 0)
    return timedelta(hours=hours, minutes=int(parts["minutes"] or 0), seconds=seconds)
