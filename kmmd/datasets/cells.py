"""What the text in one column of a CSV file stands for: numbers, or names."""

import pandas as pd

from kmmd.support.warning import warn

#: Beside numbers, and among features, these mean that a value is missing.
MISSING = ("na", "n/a", "#n/a", "nan", "null", "none", "<na>", "?", "-", "--", ".")
#: A column of numbers with stray words is read as categories, if it has at most this many values.
MOST_CATEGORIES = 20

_DECIMAL_COMMA = r"[+-]?(\d+|\d{1,3}(\.\d{3})+),\d+([eE][+-]?\d+)?|[+-]?\d+"
_THOUSANDS = r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?"
_SPACED_THOUSANDS = r"[+-]?\d{1,3}([ ']\d{3})+([.,]\d+)?"
_DATE = (
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?[ -][A-Za-z]{3,9}[ -]\d{4}"
    r"|[A-Za-z]{3,9} \d\d?, \d{4})([ T]\d\d?:\d\d.*)?"
)
#: Digits with a unit, a currency or other marks around them.
_NUMBER_LIKE = r"[$€£¥(+\-−' ]*\d[\d.,' \u00a0\u202f]*[%$€£¥)\- ]*"


def numbers(column: pd.Series, place: str, separator: str) -> pd.Series | None:
    """The column as numbers or dates, or None if it holds names."""
    if column.dtype.kind in "iuf" or column.isna().all():
        return pd.to_numeric(column)
    column = column.astype("str").where(column.notna())
    present = column[column.notna() & ~column.str.casefold().isin(MISSING)]
    if len(present) and present.str.fullmatch(_DATE).all():
        return _dates(present, place).reindex(column.index)
    found = _numbers(present, place, separator)
    if found.notna().all():
        return found.astype(float).reindex(column.index) if len(present) < len(column) else found
    if present.nunique() > MOST_CATEGORIES:
        _refuse_stray_text(present, found, place)
    return None


def names(column: pd.Series, place: str, *, words_are_names: bool) -> pd.Series:
    """The column as text, with one spelling for each name."""
    if column.isna().all():
        return column
    column = column.astype("str").where(column.notna())
    if not words_are_names:  # as a category, "none" mostly is an answer
        column = column.mask(column.str.casefold().isin(set(MISSING) - {"none"}))
    return _one_spelling(column, place)


def _numbers(present: pd.Series, place: str, separator: str) -> pd.Series:
    """NaN where a cell is no number."""
    present = present.str.normalize("NFKC").str.replace("−", "-")
    present = present.mask(
        present.str.fullmatch(_SPACED_THOUSANDS), present.str.replace("[ ']", "", regex=True)
    )
    with_comma = present[present.str.contains(",", regex=False)]
    if len(with_comma):
        as_decimals = present.str.fullmatch(_DECIMAL_COMMA).all()
        as_thousands = with_comma.str.fullmatch(_THOUSANDS).all()
        if as_decimals and as_thousands and separator != ",":
            raise ValueError(
                f"{place}, line {with_comma.index[0]}: the comma in {with_comma.iloc[0]!r} may "
                "mark decimals or thousands. Save the numbers with a decimal point and no commas."
            )
        if as_thousands:
            present = present.str.replace(",", "")
        elif as_decimals:
            present = present.str.replace(".", "").str.replace(",", ".")
    return pd.to_numeric(present.astype(object), errors="coerce")


def _dates(present: pd.Series, place: str) -> pd.Series:
    """Dates that start with the day or the month must show which of the two it is."""
    parts = present.str.extract(r"^(\d\d?)[-/.](\d\d?)[-/.]").dropna().astype(int)
    day_first, month_first = ((parts[place_of_day] > 12).any() for place_of_day in (0, 1))
    if len(parts) and day_first == month_first:
        raise ValueError(
            f"{place}, line {parts.index[0]}: {present[parts.index[0]]!r} may start with the day "
            "or with the month. Write dates as 2024-01-31."
        )
    found = pd.to_datetime(
        present, format="mixed", dayfirst=bool(day_first), utc=True, errors="coerce"
    )
    if found.isna().any():
        line = found.isna().idxmax()
        raise ValueError(
            f"{place}, line {line}: {present[line]!r} is no date. Write it as 2024-01-31."
        )
    return found


def refuse_mixed_marks(table: pd.DataFrame, path: object, header: list[str]) -> None:
    """Beside decimal commas, the point in 2.130 may mark thousands."""
    texts = table.select_dtypes(exclude=["number", "bool"]).astype("string")
    commas = [
        i
        for i in texts
        if (x := texts[i].dropna()).str.contains(",").any()
        and x.str.fullmatch(_DECIMAL_COMMA).all()
    ]
    points = [i for i in table.select_dtypes("float") if (table[i].dropna() % 1).any()]
    if commas and points:
        raise ValueError(
            f"{path} has decimal commas in the column {header[commas[0]]!r}, so the points in "
            f"{header[points[0]]!r} may mark thousands. Save all numbers with a decimal point only."
        )


def _refuse_stray_text(present: pd.Series, found: pd.Series, place: str) -> None:
    """Reading a column of measurements as names would hide their order, in silence."""
    if (found.notna() | present.str.fullmatch(_NUMBER_LIKE)).mean() >= 0.9:
        line = found.isna().idxmax()
        raise ValueError(
            f"{place}, line {line}: {present[line]!r} is not a plain number, though the column "
            "seems to hold numbers. Write them without units or marks, leave a missing one empty, "
            "or leave the column out with --ignore."
        )


def _one_spelling(column: pd.Series, place: str) -> pd.Series:
    usual: dict[str, str] = {}
    spelling = {
        name: usual.setdefault(name.casefold(), name) for name in column.value_counts().index
    }
    if len(usual) == len(spelling):
        return column
    rare = next(name for name in spelling if spelling[name] != name)
    warn(f"{place}: {rare!r} is read as {spelling[rare]!r}, whatever its letter case.")
    return column.map(spelling)
