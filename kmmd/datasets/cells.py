"""What the text in one column of a CSV file stands for: numbers, or names."""

import pandas as pd

from kmmd.support.warning import warn

#: Beside numbers, and among features, these mean that a value is missing.
MISSING = ("na", "n/a", "#n/a", "nan", "null", "none", "<na>", "?", "-", "--", ".")
#: A column of numbers with stray words is read as categories, if it has at most this many values.
MOST_CATEGORIES = 20

_DECIMAL_COMMA = r"[+-]?(\d+|\d{1,3}(\.\d{3})+),\d+([eE][+-]?\d+)?|[+-]?\d+"
_THOUSANDS = r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?"
#: Digits with a unit, a currency or other marks around them.
_NUMBER_LIKE = r"[$€£¥(+\-−' ]*\d[\d.,' \u00a0\u202f]*[%$€£¥)\- ]*"


def typed(column: pd.Series, place: str, separator: str, *, words_are_names: bool) -> pd.Series:
    """The column as numbers if it holds numbers, and else as names in one spelling each."""
    if column.dtype.kind in "biuf":
        return column
    marked = column.str.casefold().isin(MISSING)
    present = column[column.notna() & ~marked]
    numbers = _numbers(present, place, separator)
    if len(present) and numbers.notna().all():
        return numbers.reindex(column.index)
    if len(present) and present.nunique() > MOST_CATEGORIES:
        _refuse_stray_text(present, numbers, place)
    names = column if words_are_names else column.mask(marked & (column.str.casefold() != "none"))
    return _one_spelling(names, place)


def _numbers(present: pd.Series, place: str, separator: str) -> pd.Series:
    """NaN where a cell is no number."""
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


def _refuse_stray_text(present: pd.Series, numbers: pd.Series, place: str) -> None:
    """Reading a column of measurements as names would hide their order, in silence."""
    if (numbers.notna() | present.str.fullmatch(_NUMBER_LIKE)).mean() >= 0.9:
        line = numbers.isna().idxmax()
        raise ValueError(
            f"{place}, line {line}: {present[line]!r} is not a plain number, though the column "
            "seems to hold numbers. Write them without units or marks, leave a missing one empty, "
            "or leave the column out with --ignore."
        )


def _one_spelling(names: pd.Series, place: str) -> pd.Series:
    spellings = names.value_counts().index
    usual = pd.Series(spellings, spellings).groupby(spellings.str.casefold()).transform("first")
    if (changed := usual[usual != usual.index]).empty:
        return names
    warn(f"{place}: {changed.index[0]!r} is read as {changed.iloc[0]!r}, whatever its letter case.")
    return names.map(usual)
