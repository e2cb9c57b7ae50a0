"""Tables as people save them."""

import datetime
import decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kmmd import MMDWarning
from kmmd.frames import schema, writing
from kmmd.frames.cells import Cells
from kmmd.frames.columns import numbers_or_text
from kmmd.frames.conversion import Hints
from kmmd.frames.reading import TableFile
from kmmd.frames.schema import Column

CLEAN = (
    "site,height,kind,day\nnorth,1.5,red,2024-01-31\nNA,,blue,2024-02-01\nsouth,-2.25,,2024-12-01\n"
)


def read(text, tmp_path):
    (tmp_path / "t.csv").write_bytes(text.encode() if isinstance(text, str) else text)
    source = TableFile(tmp_path / "t.csv", ["site"])
    return source.read(source.others([]), ["site"]).reset_index(drop=True)


@pytest.mark.parametrize(
    "retype",
    [
        lambda text: text,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: text.replace(",", "\t").replace(",,", ",n/a,"),
        lambda text: text.replace(",", " | "),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace(",,", ",?,").replace(",", " "),
        lambda text: text.replace(",,", ",?,").replace(",", "   "),
        lambda text: text.replace("1\n", "1,\n"),
        lambda text: text.replace("\nn", "\n1,n").replace("\nN", "\n2,N").replace("\ns", "\n3,s"),
        lambda text: "My study, 2024\n\n" + text.replace("\n", "\n,,,\n\n"),
        lambda text: "Heights by site;;;\n" + text.replace(",", ";") + "# exported\n",
        lambda text: text.replace("\n", ",\n").replace(",,b", ",?,b").replace("-2.", "−2."),
        lambda text: text.replace("\nsouth", "\nsite,height,kind,day\nsouth"),
        lambda text: (
            text.replace("2024-01-31", "31/01/2024")
            .replace("2024-02-01", "1/2/2024")
            .replace("2024-12-01", "1/12/2024")
        ),
    ],
)
def test_files_as_people_save_them(retype, tmp_path):
    table = read(retype(CLEAN), tmp_path)
    assert list(table) == ["site", "height", "kind", "day"]
    assert table.site.tolist() == ["north", "NA", "south"]
    np.testing.assert_array_equal(table.height, [1.5, np.nan, -2.25])
    assert table.kind.astype(object).fillna("").tolist() == ["red", "blue", ""]
    assert table.day.dt.month.tolist() == [1, 2, 12]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.encode("utf-16"), "not UTF-8"),
        ("", "no header"),
        ("site,x\na,1\nb\0,2\n", "line 3 holds a NUL byte"),
        ("site,x\n" + "a,1\n" * 200 + "b\0,2\n", "line 202 holds a NUL byte"),
        (b"site,x\n" + b"a,1\n" * 9000 + b"\xe9,2\n", "not UTF-8"),
        ("site,born\na,01-Feb-85\n\nb,15-Mar-65\n", "line 4: '15-Mar-65'.*either century"),
        ("site,born\na,01-Jan-40\n", "either century"),
        ("site,born\na,31/01/85\nb,15/03/65\n", "line 3: '15/03/65'.*either century"),
        (
            "site,day\n" + "".join(f"a,2024-01-{i:02}\n" for i in range(1, 30)) + "b,today\n",
            "'today' is no date",
        ),
        ('site,v\na,"[1, 2]"\nb,"[1, 2, 3]"\n', "one length. Received: 2 in row 1, and 3 in row 2"),
        ("site,v\na,[1 2 ... 8 9]\n", "cut short"),
        ("site,x\n" + "".join(f"a,{i}\n" for i in range(10)) + "Total,3", "line 12.*totals"),
        ("site,x\n" + "".join(f"a,{i}\n" for i in range(10)) + "Gesamt,45", "line 12.*totals"),
        ("```csv\nsite,x\na,1\nb,2\n```\n", "line 5 seems to be a note"),
        ("site,x\n", "no rows"),
        ("site,x,x\na,1,2\n", "two columns named 'x'"),
        ("site,x\na,1\nb,2\nc,3,4,5\nd,1\n", "line 4|more cells"),
        ("site;x\na;1,234\nb;2,500\n", "line 2.*decimals or thousands"),
        ("site;x;y\na;1,5;2.130\n", "'2.130'.*decimals or thousands"),
        ("site;x\na;950\nb;1.200\nc;12.500\n", "line 3.*--decimal"),
        ("site,day\na,2024-01-31\nb,01/02/2024\n", "line 3.*--date-format"),
        ("site,day\na,31/01/24\n", "--date-format"),
        ("site,day\na,2024-01-31\nb,2024-02-30\n", "line 3.*no date"),
        ("site,day\na,13/01/2024\nb,01/13/2024\n", "line 3.*no date"),
        ('"site,x"\n"a,1"\n', "one quoted cell"),
        ('site,x\n"a,1"\n', "line 2: a quote makes one cell"),
        ('site,x,y\na,1,"2\nb\n', "line 2: a quote is never closed"),
        ("site,day\na,01/02/2024\n", "day or with the month"),
        ("site,x\n" + "".join(f"a,{i}\n" for i in range(30)) + "b,5 kg\n", "line 32: '5 kg'"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_what_is_ambiguous_is_refused(content, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        read(content, tmp_path)


def test_letter_case_counts_in_codes_and_not_in_words(tmp_path):
    with pytest.warns(MMDWarning, match="'north' is read as 'North'"):
        table = read("site,gene\nNorth,AA\nNorth,Aa\nnorth,aa\n", tmp_path)
    assert table.to_dict("list") == {"site": ["North"] * 3, "gene": ["AA", "Aa", "aa"]}


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["250.1", "250.10"], None),
        (["250.10", "401.9"], None),
        (["007", "7"], None),
        (["1", "2", "NA"], None),
        (["1e3", "1000"], None),
        (["9007199254740993", "9007199254740992"], None),
        ([f"{i}.1" for i in range(30)] + ["3.10"], None),
        (["-1", "1"], [-1, 1]),
        (["1.0", "2.0", "1"], [1, 2, 1]),
        ([f"{20 + i / 4:.2f}" for i in range(40)], [20 + i / 4 for i in range(40)]),
    ],
)
def test_groups_are_numbers_only_where_that_loses_nothing(cells, expected, tmp_path):
    table = read("site,x\n" + "".join(f"{cell},0\n" for cell in [*cells, ""]), tmp_path)
    assert table.site.iloc[:-1].tolist() == (expected or cells) and pd.isna(table.site.iloc[-1])


@pytest.mark.parametrize(
    ("text", "names"),
    [
        (",site\n0,a\n1,b\n", ["site"]),
        ("rownames,site\n7,a\n3,b\n", ["site"]),
        ('"site" "x"\n"Mazda RX4" "a" 1\n"Fiat 128" "b" 2\n', ["site", "x"]),
        ("Unnamed: 0,site\n0,a\n1,b\n", ["site"]),
        (",site\n0.5,a\n1.5,b\n", ["column_1", "site"]),
        (",site\n1,a\n1,b\n", ["column_1", "site"]),
        ("site,,x\na,0,5\nb,1,5\n", ["site", "column_2", "x"]),
    ],
)
def test_row_names_are_left_out_and_other_unnamed_columns_are_kept(text, names, tmp_path):
    table = read(text, tmp_path)
    assert list(table) == names and table.site.tolist() == ["a", "b"]


def test_a_file_with_no_header_is_read_by_position(tmp_path):
    (path := tmp_path / "german.data").write_text("A11 6 1169 1\nA12 48 5951 2\n")
    with pytest.raises(ValueError, match="no header, call its columns column_1 to column_4"):
        TableFile(path, ["sex"]).find("sex")
    source = TableFile(path, ["column_4"])
    assert source.read(source.header).to_numpy().tolist() == [
        ["A11", 6, 1169, 1],
        ["A12", 48, 5951, 2],
    ]


def test_patterns_choose_columns(tmp_path):
    (path := tmp_path / "t.csv").write_text("PC_1,pc_2,pc_10,size [m],why?,whys\n1,2,3,4,5,6\n")
    source = TableFile(path)
    assert source.find_all("pc_?, *[m], why?") == ["PC_1", "pc_2", "size [m]", "why?"]
    with pytest.raises(ValueError, match=r"no column 'x\*'"):
        source.find_all("x*")


def column(cells, tmp_path, separator=";", known=None, **hints):
    """A column of these cells, as numbers or text, and its format."""
    path = tmp_path / "t.csv"
    path.write_text("".join(f'a{separator}"{cell}"\n' for cell in ["x", *cells]), "utf-8")
    frame = TableFile(path, ["x"], Hints(**hints)).read([known or "x"])
    return numbers_or_text(frame.x).tolist(), schema.infer(frame)[0].format


def seconds(*dates):
    return np.array(dates, "datetime64[s]").astype(float).tolist()


@pytest.mark.parametrize(
    ("cells", "options", "expected", "form"),
    [
        (["950", "1.200", "12.500"], {"decimal": ","}, [950, 1200, 12500], ","),
        (["950", "1.200"], {"decimal": "."}, [950, 1.2], "."),
        (["950", "1.200"], {"separator": ","}, [950, 1.2], "."),
        (["950", "1,200"], {"separator": ","}, [950, 1200], "."),
        (["1.200"] * 150 + ["1.5"], {}, [1.2] * 150 + [1.5], "."),
        (["0.950", "1.200"], {}, [0.95, 1.2], "."),
        (["1.200.000", "1.200"], {}, [1.2e6, 1200], ","),
        (["1\u00a0200,5", "−3", "+1'000", "1e3"], {}, [1200.5, -3, 1000, 1000], ","),
        (["1.200"], {"known": Column("x", None, "number", ",")}, [1200], ","),
        (["TRUE", "false"], {}, [1, 0], None),
        (["true", "0"], {"known": Column("x", None, "boolean")}, [1, 0], None),
        (["9999-12-31", "1600-01-01"], {}, seconds("9999-12-31", "1600-01-01"), None),
        (["31.12.9999", "1.2.1600"], {}, seconds("9999-12-31", "1600-02-01"), "%d/%m/%Y"),
        (["2024-02-01", "13/01/2024"], {}, seconds("2024-02-01", "2024-01-13"), "%d/%m/%Y"),
        (["1/31/24", "2/1/24"], {}, seconds("2024-01-31", "2024-02-01"), "%m/%d/%y"),
        (["01/02/2024"], {"date_format": "%m/%d/%Y"}, seconds("2024-01-02"), "%m/%d/%Y"),
        (["20240102"], {"date_format": "%Y%m%d"}, seconds("2024-01-02"), "%Y%m%d"),
        (
            ["01/02/2024 1:30 PM"],
            {"known": Column("x", None, "date", "%d/%m/%Y")},
            seconds("2024-02-01T13:30"),
            "%d/%m/%Y",
        ),
        (["5 Mar 2024", "March 6, 2024"], {}, seconds("2024-03-05", "2024-03-06"), None),
        (
            ["2024-01-01T02:00:00+02:00", "2024-01-01 00:00:01.000Z"],
            {},
            seconds("2024-01-01", "2024-01-01T00:00:01"),
            None,
        ),
        (
            ["1:30", "00:00:05", "1 days 00:00:00"],
            {"known": Column("x", None, "time")},
            [5400, 5, 86_400],
            None,
        ),
        ([f"0:{i:02}" for i in range(30)], {}, list(range(0, 1800, 60)), None),
        (["1 200,000"], {"separator": ","}, [1200], ","),
        (["1 Sept 2024 02:00:00+02"], {}, seconds("2024-09-01"), None),
        (["today", "now"], {"date_format": "%d/%m/%Y"}, ["today", "now"], "any case"),
        (["15-Mar-85", "1-Feb-05"], {}, seconds("1985-03-15", "2005-02-01"), None),
        (["15-Mar-69", "1-Feb-39"], {}, seconds("1969-03-15", "2039-02-01"), None),
        (["e\u0301", "é"], {}, ["é", "é"], "any case"),
        (["45-67-89", "12-34-56"], {}, ["45-67-89", "12-34-56"], "any case"),
        ([f"w{i}" for i in range(30)], {}, [f"w{i}" for i in range(30)], "any case"),
        (["007"], {"known": Column("x", ["007", "A"], "text")}, ["007"], "any case"),
    ],
)
def test_cells_and_their_formats(cells, options, expected, form, tmp_path):
    assert column(cells, tmp_path, **options) == (expected, form)


def readings(known, cells, tmp_path, **hints):
    """The first cell's number or the error, from each kind of file and from a frame."""

    def from_file(name, whole):
        source = TableFile(tmp_path / name, ["x"], Hints(**hints))
        return (source.read([known]) if whole else next(source.pieces([known]))[0]).x

    frame = pd.DataFrame({"a": "a", "x": cells})
    frame.to_csv(tmp_path / "t.csv", index=False)
    frame.to_csv(tmp_path / "t.tsv", index=False, sep="\t")
    frame.to_parquet(tmp_path / "t.parquet")
    for name, whole in (("t.csv", True), ("t.tsv", False), ("t.parquet", False), (None, None)):
        try:
            if name or not hints:
                yield known.numbers(from_file(name, whole) if name else frame.x)[0]
        except ValueError as error:
            assert not name or ("--date-format" if known.kind == "date" else "--decimal") in str(
                error
            )
            yield "refused"


NOVEMBER, FEBRUARY, FAR = seconds("2021-11-02", "2021-02-11", "2050-01-02")


@pytest.mark.parametrize(
    ("kind", "form", "read", "refused"),
    [
        ("date", "%d/%m/%Y", {"02/11/2021": NOVEMBER, "2021-02-11": FEBRUARY}, ["02/25/2021"]),
        ("date", "%d/%m/%y", {"02/11/21": NOVEMBER, "2050-01-02": FAR}, ["02/25/21"]),
        ("date", "%Y%m%d", {"20211102": NOVEMBER, "2021-02-11": FEBRUARY}, ["25/02/2021"]),
        ("date", None, {"2 Nov 2021": NOVEMBER, "2050-01-02": FAR}, ["02/11/2021", "02/25/2021"]),
        ("number", ".", {"1,200": 1200, "1.200": 1.2}, ["35,5"]),
        ("number", ",", {"1,200": 1.2, "1.200": 1200, "35,5": 35.5}, ["35.5"]),
        ("number", None, {"1.200": 1.2, "35.5": 35.5}, ["1,200", "35,5"]),
    ],
)
def test_a_new_row_does_not_depend_on_its_neighbours(kind, form, read, refused, tmp_path):
    known = Column("x", None, kind, form)
    for cell, value in read.items():
        for cells in ([cell], [cell, *read]):
            assert set(readings(known, cells, tmp_path)) == {value}
    for cell in refused:
        for cells in ([cell], [*read, cell]):
            assert set(readings(known, cells, tmp_path)) == {"refused"}


def test_a_flag_overrides_the_stored_format(tmp_path):
    day, size = Column("x", None, "date", "%d/%m/%Y"), Column("x", None, "number", ".")
    cells = ["02/11/2021", "02/25/2021", "2021-02-26"]
    assert set(readings(day, cells, tmp_path, date_format="%m/%d/%Y")) == {FEBRUARY}
    assert set(readings(size, ["1,200", "35,5"], tmp_path, decimal=",")) == {1.2}


def test_a_number_beside_text_keeps_its_value():
    found = Column("x", None, "number", ",").numbers(pd.Series([1.234, "35,5", None]))
    np.testing.assert_array_equal(found, [1.234, 35.5, np.nan])


def test_training_stores_only_the_format_that_it_showed(tmp_path):
    assert column(["01/01/2024", "02/02/2024"], tmp_path)[1] is None
    assert column(["950", "800"], tmp_path)[1] is None
    assert schema.infer(read("site;x;y\na;950;1,5\n", tmp_path))[1].format == ","
    for cells in (["1.200"], ["1.200", "1.5"]):  # between semicolons, a point is in doubt too
        with pytest.raises(ValueError, match=r"'1\.200' is ambiguous"):
            column(cells, tmp_path, known=Column("x", None, "number"))
    with pytest.raises(ValueError, match="'20240131' is no date"):
        column(["20240131"], tmp_path, known=Column("x", None, "date"))


@given(
    st.lists(st.integers(-(10**9), 10**9), min_size=1, max_size=5),
    st.sampled_from([",.", ".,", " ,"]),
)
def test_numbers_come_back_from_any_locale(cents, marks):
    cells = [f"{cent / 100:,.2f}".translate(str.maketrans(",.", marks)) for cent in cents]
    found = Cells(pa.array(cells), pd.RangeIndex(len(cells)), "x").numbers(None)
    assert (found.values.tolist(), found.format) == ([cent / 100 for cent in cents], marks[1])


def test_a_frame_of_unparsed_cells_obeys_the_schema_too():
    for form, cell in (("%d/%m/%Y", "01/02/2024"), ("%Y%m%d", 20240201)):
        found = Column("x", None, "date", form).numbers(pd.Series([cell, None]))
        np.testing.assert_array_equal(found, [*seconds("2024-02-01"), np.nan])
    assert Column("x", None, "number", ",").numbers(pd.Series(["1.200"])) == [1200]
    assert Column("x", None, "number").numbers(pd.Series(["1.200"])) == [1.2]


def test_a_few_numbers_beside_a_stray_word_are_categories_with_a_warning(tmp_path):
    with pytest.warns(MMDWarning, match="categories, since '4 or more'"):
        assert column(["1", "2", "3", "4 or more"], tmp_path)[0][0] == "1"


@pytest.mark.filterwarnings("ignore:.*read as categories")
def test_a_lone_quote_in_a_tab_separated_file_swallows_no_row(tmp_path):
    for last in ('7"', "7"):
        table = read(f'site\tsize\na\t"5\nb\t6\nc\t{last}\nd\t8\n', tmp_path)
        assert table["size"].tolist() == ['"5', "6", last, "8"]
    assert read('site\tnote\na\t"two\nlines"\n', tmp_path).note.tolist() == ["two\nlines"]


def test_parquet_columns_mean_what_they_say(tmp_path):
    day = datetime.date(1970, 1, 2)
    frame = pd.DataFrame(
        {
            "day": [day, None],
            "month": pd.array(["1970-02", None], "period[M]"),
            "clock": [datetime.time(0, 1), None],
            "price": [decimal.Decimal("1.5"), None],
            "member": [True, None],
            "tags": [["a"], []],
        }
    )
    frame.rename_axis("id").to_parquet(tmp_path / "t.parquet")
    source = TableFile(tmp_path / "t.parquet")
    table = source.read(source.others(["tags"]))
    columns = schema.infer(table)
    assert [c.kind for c in columns] == ["number", "date", "date", "time", "number", "boolean"]
    expected = [[0, 86_400, 31 * 86_400, 60, 1.5, 1], [1, *[np.nan] * 5]]
    np.testing.assert_array_equal(schema.as_matrix(columns, table), expected)
    with pytest.raises(ValueError, match="'tags' holds lists"):
        source.read(["tags"])
    with pytest.raises(ValueError, match="holds numbers, and training had dates"):
        source.read([Column("id", None, "date")])


def test_kept_columns_are_copied_untouched(tmp_path):
    ids = ["NA", "-", "Ab3X", "aB3x", "2023-12-08", "007", " 1.50", "", "+49"]
    pd.DataFrame({"id": ids, "x": 1}).to_csv(tmp_path / "t.csv", index=False)
    big = pa.table({"id": [2**53 + 1, None], "day": [datetime.date(2023, 12, 8), None]})
    pq.write_table(big, tmp_path / "t.parquet")
    for source, names, lines in (
        ("t.csv", ["id", "x"], [f"{name},1" for name in ids]),
        ("t.parquet", ["id", "day"], ["9007199254740993,2023-12-08", ","]),
    ):
        ((_, kept),) = TableFile(tmp_path / source).pieces([], names)
        writing.write(tmp_path / "out.csv", pa.table(kept))
        assert (tmp_path / "out.csv").read_text().splitlines()[1:] == lines
    writing.write(tmp_path / "out.parquet", pa.table(kept))
    assert pq.read_table(tmp_path / "out.parquet").equals(big)


def test_the_last_day_of_spark(tmp_path):
    table = pa.table({"day": [datetime.datetime(9999, 12, 31)]})
    pq.write_table(
        table, tmp_path / "t.parquet", use_deprecated_int96_timestamps=True, store_schema=False
    )
    day = TableFile(tmp_path / "t.parquet").read(["day"]).day
    assert numbers_or_text(day).tolist() == seconds("9999-12-31")
