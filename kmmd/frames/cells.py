"""The text of a column as numbers, dates or times, in an explicit format."""

import datetime
import functools
from collections.abc import Callable, Collection, Iterable
from typing import Any, Literal, NamedTuple, NoReturn

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from kmmd.frames.columns import numbers_or_text
from kmmd.frames.naming import MISSING
from kmmd.support.warning import warn

Kind = Literal["number", "boolean", "date", "time", "text"]
TEXT = pd.StringDtype("pyarrow")
#: A column of numbers with stray words is read as categories, if it has at most this many values.
MOST_CATEGORIES = 20

#: A number, for each decimal mark. The other mark, a space or an apostrophe may group its digits.
NUMBER = {
    mark: rf"[+-]?((\d+|[1-9]\d{{0,2}}(([{other}]\d{{3}})+|([ ']\d{{3}})+))([{mark}]\d*)?"
    rf"|[{mark}]\d+)([eE][+-]?\d+)?|[+-]?(?i:inf|infinity)"
    for mark, other in (".,", ",.")
}
#: Digits with a leading zero or plus sign, or more of them than a float holds.
_CODE = r"-?0\d.*|\+.*|-?\d{16,}"
_PADDED_FRACTION = r"[1-9]\d*[.,]\d*[1-9]\d*0"
_WITH_UNIT = r"[$€£¥(+\-' ]*\d[\d.,' ]*[%$€£¥)\- ]*"
_DAY = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d|\d\d[-.]\d\d[-.]\d\d"
    r"|\d\d?[ -][A-Za-z]{3,9}[ -]\d\d(\d\d)?|[A-Za-z]{3,9} \d\d?, \d{4}"
)
_CLOCK = r",?[ T]\d\d?:\d\d.*"
_TIME = r"(-?\d+ days?,? \+?)?\d+:[0-5]\d(:[0-5]\d(\.\d+)?)?"
_PLAIN_DAYS = ("%Y-%m-%d", "%d-%b-%Y", "%d-%B-%Y", "%b-%d-%Y", "%B-%d-%Y", "%d-%b-%y", "%Y-%m")
#: One day can fit several of these, so a column must fit one alone, or be told which.
_ORDERS = ("%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y", "%y/%m/%d")
#: Years of two digits are read as 1969 to 2068. From 40 to 68, they are as likely to be births.
_EITHER_CENTURY = np.array(["2040", "2069"], "datetime64[s]").astype(float)


class Parsed(NamedTuple):
    values: np.ndarray  # for each row, as `numbers_or_text` gives them; NaN where none fits
    format: str | None  # the decimal mark or the date format, where the cells needed one


class Cells:
    """A column of text. Each distinct cell is parsed once.

    Args:
        rows: The number of each row.
        place: What messages call the column.
        place_of: What messages call the row with a given number.
    """

    def __init__(
        self,
        text: Any,
        rows: pd.Index,
        place: str,
        place_of: Callable[[int], str] = "row {}".format,
    ) -> None:
        self.place, self._rows, self._place_of = place, rows, place_of
        self._text = pa.chunked_array([text] if isinstance(text, pa.Array) else text)
        self._plain = _plain_numbers(self._text)

    @functools.cached_property
    def _encoded(self) -> pa.DictionaryArray:
        return self._text.fill_null("").cast(pa.large_string()).combine_chunks().dictionary_encode()

    @property
    def codes(self) -> np.ndarray:
        """For each row, its place in `distinct`."""
        return self._encoded.indices.to_numpy()

    @functools.cached_property
    def distinct(self) -> pd.Series:
        return pd.Series(self._encoded.dictionary, dtype=TEXT).str.strip()

    @functools.cached_property
    def _present(self) -> pd.Series:
        plain = pc.utf8_normalize(pa.array(self.distinct), "NFKC")
        plain = pd.Series(plain, dtype=TEXT).str.replace("−", "-").str.replace("’", "'")
        return plain[~plain.str.lower().isin(MISSING)]

    def kind(self, date_format: str | None = None) -> Kind:
        """What all the cells are. Measurements with stray text among them are refused."""
        if date_format and len(self._present) and _fit_all(self._present[:100], date_format):
            return "date"
        if self.marks:
            return "number"
        present = self._present
        if self._all("(?i:true|false)"):
            return "boolean"
        is_varied = len(present) > MOST_CATEGORIES
        if is_varied and self._all(_TIME):
            return "time"
        if self._all(r"\d\d?\W\w+\W\d\d"):  # with no full year, these may be mere codes
            fits = any(
                np.isfinite(_days(present, [*_PLAIN_DAYS, order])).all() for order in _ORDERS
            )
            return "date" if fits and self._all(_DAY) else self._text_kind(is_varied)
        if self._share(f"({_DAY})({_CLOCK})?") >= (0.9 if is_varied else 1):
            return "date"
        return self._text_kind(is_varied)

    def are_names(self) -> bool:
        """Whether groups or ids would lose something as numbers, as `007` and `250.10` would."""
        written = self.distinct[self.distinct != ""].str.replace(r"\.0$", "", regex=True)
        written = written.drop_duplicates()
        if not self.marks or _fits(written, _CODE).any():
            return True
        numbers = pd.Series(self.numbers(self.marks[0]).values).dropna().unique()
        if len(numbers) > MOST_CATEGORIES and (numbers % 1 != 0).mean() > 0.5:
            # These are measurements, among which NA is a missing value and 20.50 is no code.
            return len(numbers) < len(written[~written.str.lower().isin(MISSING)])
        return len(numbers) < len(written) or bool(_fits(written, _PADDED_FRACTION).any())

    @functools.cached_property
    def marks(self) -> list[str]:
        """The decimal marks with which every cell is a number."""
        if self._plain:
            return list(self._plain.format or NUMBER)
        return [mark for mark, pattern in NUMBER.items() if self._all(pattern)]

    def numbers(self, told: str | None, shown: Collection[str] = ()) -> Parsed:
        """With the decimal mark that the column as a whole shows.

        Args:
            told: The decimal mark to take where the cells allow both.
            shown: The decimal marks that the file's other columns leave no doubt of.
        """
        if self._plain:
            return Parsed(self._plain.values, self._plain.format or told)
        mark = self.marks[0] if len(self.marks) == 1 else told
        if not mark and self.marks and _fits(self._present, ".*[.,].*").any():
            mark = "." if _fits(self._present, r".*\..*").any() else ","
            if set(shown) != {mark}:
                self._refuse_two_readings(mark)
        return Parsed(self._numbers_with(mark or "."), mark)

    def stored_numbers(self, mark: str | None, doubted: str = ",") -> np.ndarray:
        """Each cell by itself, with the decimal mark of training.

        Args:
            mark: None if training showed none. It is then a point.
            doubted: If training showed none, the marks that make a cell such as `1,200` ambiguous.
        """
        if not mark and (not self._plain or "." in doubted):
            for each in doubted:
                self._refuse_two_readings(each)
        if self._plain and (mark or ".") in self.marks:
            return self._plain.values
        return self._numbers_with(mark or ".")

    def _numbers_with(self, mark: str) -> np.ndarray:
        """True and false are 1 and 0."""
        cells = self._present.str.lower().replace({"true": "1", "false": "0"})
        cells = cells.where(_fits(cells, NUMBER[mark]))
        for grouping in {".", ",", " ", "'"} - {mark}:
            cells = cells.str.replace(grouping, "", regex=False)
        numbers = pa.array(cells.str.replace(",", ".", regex=False)).cast(pa.float64())
        return self._by_row(numbers.to_numpy(zero_copy_only=False))

    def _refuse_two_readings(self, mark: str) -> None:
        cells = self._present[self._present.str.contains(mark, regex=False)]
        if (has_two := _fits(cells, NUMBER["."]) & _fits(cells, NUMBER[","])).any():
            self._refuse(
                cells.index[has_two][0],
                f"is ambiguous: its {mark!r} may mark decimals or thousands. Name the decimal "
                "mark with --decimal . or --decimal ,",
            )

    def dates(self, told: str | None) -> Parsed:
        """In the format `told` if the cells fit it, or else in the only one that they do fit."""
        seconds = self._dates_in(told)
        if np.isfinite(seconds).all():
            return Parsed(self._in_one_century(seconds, told), told)
        readings = {told: seconds} | {order: self._dates_in(order) for order in _ORDERS}
        fitting = [order for order, dates in readings.items() if np.isfinite(dates).all()]
        best = max(readings, key=lambda order: np.isfinite(readings[order]).sum())
        for other in fitting:
            if (differs := readings[other] != readings[best]).any():
                self._refuse(
                    self._present.index[differs][0],
                    "may start with the day or with the month, or even the year. Name its "
                    f"format, such as --date-format {best} or --date-format {other}",
                )
        # Dates such as 01/01/2024 fit several orders, and show none.
        return Parsed(self._in_one_century(readings[best], best), None if fitting[1:] else best)

    def stored_dates(self, form: str | None) -> np.ndarray:
        """Each cell by itself: in the format of training, as an ISO date or with a month's name."""
        return self._in_one_century(self._dates_in(form), form)

    def _dates_in(self, form: str | None) -> np.ndarray:
        codes, days, plain, clocks = self._days_and_clocks
        if form:
            plain = np.where(np.isnan(plain), _days(days.where(np.isnan(plain), ""), [form]), plain)
        if form in (None, *_ORDERS):
            return plain[codes] + clocks
        exact = _seconds(self._present, str(form))
        return np.where(np.isnan(exact), plain[codes] + clocks, exact)

    @functools.cached_property
    def _days_and_clocks(self) -> tuple[np.ndarray, pd.Index, np.ndarray, np.ndarray]:
        """Each cell's place in the distinct days, those as text and in a plain form, its time."""
        codes, days = pd.factorize(self._present.str.replace(f"{_CLOCK}$", "", regex=True))
        return codes, days, _days(days, _PLAIN_DAYS), _since_midnight(self._present)

    def _in_one_century(self, seconds: np.ndarray, form: str | None) -> np.ndarray:
        has_full_year = r"\d{4}-.*" if "%y" in (form or "") else r".*\d{4}.*"
        is_doubtful = (seconds >= _EITHER_CENTURY[0]) & (seconds < _EITHER_CENTURY[1])
        if (refused := is_doubtful & ~_fits(self._present, has_full_year)).any():
            fault = "has a year of two digits, which may be of either century. Write all four."
            self._refuse(self._present.index[refused][0], fault)
        return self._by_row(seconds)

    def times(self) -> Parsed:
        """Times of day and durations."""
        cells = self._present.where(_fits(self._present, _TIME))
        cells = cells.mask(_fits(cells, "[^:]*:[^:]*"), cells + ":00").astype(object)
        return Parsed(self._by_row(numbers_or_text(pd.to_timedelta(cells, errors="coerce"))), None)

    def require(self, values: np.ndarray, kind: Kind, form: str | None = None) -> None:
        """Refuse the first cell that was neither parsed in the format `form` nor missing."""
        if (failed := self.failed(values)).any():
            in_form = f" in the format {form}" if form else ""
            advice = {
                "date": f"is no date{in_form}. Write it as 2024-01-31, or name its --date-format.",
                "time": "is no time. Write it as 13:45:00.",
            }.get(
                kind,
                f"is not a plain number with the decimal mark {form or '.'!r}, though the column "
                "seems to hold numbers. Write them without units, name another mark with "
                "--decimal, and leave a missing one empty. Or train and audit without the column, "
                "with --ignore.",
            )
            self._refuse(self.codes[failed.argmax()], advice)

    def failed(self, values: np.ndarray) -> np.ndarray:
        given = self._plain.values if self._plain else self._by_row(np.zeros(len(self._present)))
        return np.isnan(values) & ~np.isnan(given)

    def _text_kind(self, is_varied: bool) -> Kind:
        """As names, measurements would lose their order in silence."""
        share = self._share(f"{NUMBER['.']}|{NUMBER[',']}|{_WITH_UNIT}")
        if share >= 0.75:
            numbers, mark = self.numbers(max(NUMBER, key=lambda mark: self._share(NUMBER[mark])))
            if is_varied and share >= 0.9:
                self.require(numbers, "number", mark)
            stray = self.distinct[self.codes[self.failed(numbers).argmax()]]
            warn(f"{self.place} is read as categories, since {stray!r} is not a plain number.")
        return "text"

    def _share(self, pattern: str) -> float:
        counts = np.bincount(self.codes)[self._present.index]
        return float(np.average(_fits(self._present, pattern), weights=counts))

    def _all(self, pattern: str) -> bool:
        return all(_fits(cells, pattern).all() for cells in (self._present[:20], self._present))

    def _by_row(self, of_present: np.ndarray) -> np.ndarray:
        values = np.full(len(self.distinct), np.nan)
        values[self._present.index] = of_present
        return values[self.codes]

    def _refuse(self, code: int, fault: str) -> NoReturn:
        row = self._place_of(self._rows[np.argmax(self.codes == code)])
        raise ValueError(f"{self.place}, {row}: {self.distinct[code]!r} {fault}")


def _plain_numbers(text: pa.ChunkedArray) -> Parsed | None:
    """The quick way, for most columns: whole numbers, or ones whose point must mark decimals."""
    try:
        for cells in (text[:100], text):  # a cast that fails in every row is slow
            numbers = pc.if_else(pc.equal(cells, ""), None, cells).cast(pa.float64())
    except pa.ArrowInvalid:
        return None
    pointed = text.filter(pc.match_substring(text, "."))[:100]
    may_group = pc.all(pc.match_substring_regex(pointed, f"^({NUMBER[',']})$")).as_py()
    values = numbers.to_numpy().copy()
    return None if may_group else Parsed(values, "." if len(pointed) else None)


def _since_midnight(cells: pd.Series) -> np.ndarray:
    codes, clocks = pd.factorize(cells.str.replace(f"^({_DAY}|.*?$),?[ T]?", "", regex=True))
    stamps = "1970-01-01 " + pd.Series(clocks).replace("", "00:00")
    seconds = np.full(len(stamps), np.nan)
    for form in ("ISO8601", "%Y-%m-%d %I:%M:%S %p", "mixed"):  # the last is slow
        left = np.isnan(seconds)
        parsed = pd.to_datetime(stamps[left], format=form, errors="coerce", utc=True)
        seconds[left] = numbers_or_text(parsed)
    return seconds[codes]


def _fits(cells: pd.Series, pattern: str) -> np.ndarray:
    return cells.str.fullmatch(f"({pattern})").to_numpy(bool, na_value=False)


def _fit_all(cells: pd.Series, form: str) -> bool:
    return bool(np.isfinite(_seconds(cells, form)).all())


def _seconds(cells: Iterable[str], form: str) -> np.ndarray:
    """Since 1970. pandas would take the word "today" for a date, and knows fewer years."""

    def parsed(cell: str) -> datetime.datetime | None:
        try:
            return datetime.datetime.strptime(cell, form) if cell else None
        except ValueError:
            return None

    return numbers_or_text(pd.Series(list(map(parsed, cells)), dtype=object))


def _days(cells: Any, forms: Iterable[str]) -> np.ndarray:
    """Each day in the first form that it fits, whichever marks stand between its parts."""
    cells = cells.str.replace("[-/., ]+", "-", regex=True).str.replace("Sept-", "Sep-")
    seconds = np.full(len(cells), np.nan)
    for form in forms:
        dashed = form.split()[0].translate(str.maketrans("/.", "--"))
        seconds[np.isnan(seconds)] = _seconds(cells[np.isnan(seconds)], dashed)
    return seconds
