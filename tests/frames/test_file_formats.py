"""Every format gives the same rows, whole or in pieces, and vectors are features in each."""

import gzip
import io
import lzma
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import tensorflow_only
from scipy.io import savemat
from sklearn.datasets import dump_svmlight_file

from kmmd import cli
from kmmd.frames import csv_files, reading, selecting, vectors, writing
from kmmd.frames.reading import TableFile
from kmmd.frames.schema import Column

MATRIX = np.random.default_rng(0).normal(size=(6, 3)).astype("float32")
SITES = list("aabbcc")
ENTRIES = ["emb[0]", "emb[1]", "emb[2]"]


def frame(cells=tuple(MATRIX)):
    return pd.DataFrame({"site": SITES, "emb": list(cells), "age": range(6)})


def in_pieces(source, wanted, **options):
    pieces = [piece for piece, _ in source.pieces(wanted, **options)]
    return pd.concat(pieces), len(pieces)


@pytest.mark.parametrize(
    "name", ["t.csv", "t.tsv", "t.tsv.gz", "t.csv.zst", "t.parquet", "t.arrow"]
)
def test_what_is_written_in_pieces_is_read_back(name, tmp_path):
    texts = ["a,b", 'say "so"', "two\nlines", "a\tb", None, "é"]
    table = pa.table({"text": texts, "x": MATRIX[:, 0].astype(float), "n": [1, None, 3, 4, 5, 6]})
    with writing.writer(tmp_path / name) as write:
        write(table[:2])
        write(table[2:])
    found = TableFile(tmp_path / name).read(table.column_names)
    assert found.text.astype(object).where(found.text.notna(), None).tolist() == texts
    np.testing.assert_array_equal(found[["x", "n"]], table.to_pandas()[["x", "n"]])
    if "sv" in name and "zst" not in name:
        assert list(pd.read_csv(tmp_path / name, sep="\t" if "tsv" in name else ",")) == list(found)


def test_a_failed_write_keeps_the_old_file_and_formulas_stay_text(tmp_path):
    path = tmp_path / "t.csv"
    writing.write(path, pa.table({"=x": ["=1+1", " @a", "-1+2", "-1.5", None]}))
    with pytest.raises(KeyError), writing.writer(path) as write:
        write(pa.table({"x": [1]}))
        raise KeyError
    assert path.read_text().splitlines() == ["'=x", "'=1+1", "' @a", "'-1+2", "-1.5", '""']
    assert list(tmp_path.iterdir()) == [path]
    with pytest.raises(ValueError, match=r"must end in \.csv"):
        writing.check_suffix(Path("t.xlsx"))


@pytest.mark.parametrize("odd", ["7,8\n", "7.5,8\n", "\n# note\n7\n", ",\n", '"7\n",8\n'])
def test_no_row_is_lost_or_repeated_where_a_long_file_turns_irregular(odd, tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "PIECE_BYTES", 2**16)
    monkeypatch.setattr(csv_files, "_CELLS_AT_ONCE", 7000)
    rows = "".join(f"{i},{'0' * 99}1\n" for i in range(12_000))
    (path := tmp_path / "t.csv").write_text(f"x,y\n{rows}{odd}{rows},\n")
    expected = pd.read_csv(path, comment="#").x[:-1]
    source = TableFile(path, every_row=True)
    found, count = in_pieces(source, [Column("x", None, "number")])
    assert count > 1 and found.index.tolist() == list(range(1, len(expected) + 1))
    np.testing.assert_array_equal(found.x, expected)
    np.testing.assert_array_equal(source.read(["x"]).x, expected)


def test_pieces_never_differ_in_their_format(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "PIECE_BYTES", 1)
    monkeypatch.setattr(csv_files, "_CELLS_AT_ONCE", 1)
    (path := tmp_path / "t.csv").write_text("id, day\n007, 01/02/2024\n8, 01/31/2024\n")
    assert in_pieces(TableFile(path), ["id"], groups=["id"])[0].id.tolist() == ["007", "8"]
    with pytest.raises(ValueError, match="line 3: '01/31/2024' is no date in the format %d/%m/%Y"):
        in_pieces(TableFile(path), [Column("day", None, "date", "%d/%m/%Y")])
    path.write_text("id, day\n007, 31/01/2024\n8, 01/31/2024\n")
    with pytest.raises(ValueError, match="first rows were read with the format '%d/%m/%Y'"):
        in_pieces(TableFile(path), ["day"])


def write_stream(path, table):
    with pa.ipc.new_stream(path, pa.table(table).schema) as writer:
        writer.write(pa.table(table))


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("t.csv.xz", pd.DataFrame.to_csv),
        ("A.CSV.GZ", pd.DataFrame.to_csv),
        ("t.arrows", lambda table, path: write_stream(str(path), table)),
        ("t.jsonl", lambda table, path: table.to_json(path, orient="records", lines=True)),
        ("t.dta", lambda table, path: table.to_stata(path, write_index=False)),
    ],
)
def test_other_formats_are_read_unless_they_are_cut_short(name, write, tmp_path):
    write(pd.DataFrame({"site": ["a", None, "b"], "x": [1.5, 2, 3]}), path := tmp_path / name)
    source = TableFile(path)
    for table in (source.read(source.others([])), in_pieces(source, ["site", "x"])[0]):
        assert list(table) == ["site", "x"] and table.x.tolist() == [1.5, 2, 3]
        assert table.site.dropna().tolist() == ["a", "b"]
    path.write_bytes(path.read_bytes()[:-12])
    with pytest.raises((ValueError, OSError), match=f"{name} cannot be read"):
        TableFile(path).read(["x"])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.h5", b"\x89HDF\r\n\x1a\n\0", "HDF5"),
        ("t.mat", lambda path: savemat(path, {"x": MATRIX}), "MATLAB"),
        ("t.txt", lambda path: dump_svmlight_file(MATRIX, range(6), str(path)), "libsvm"),
        ("t.xz", lzma.compress(b"+1 3:1 11:0.5\n-1 2:1\n"), "libsvm"),
        ("t.xlsx", lambda path: frame().to_csv(path, compression="zip"), "Excel"),
        ("t.zip", lambda path: frame().to_csv(path), "ZIP"),
        ("t.rds", gzip.compress(b"X\n\0\0\0\3"), "R data"),
        ("t.sav", b"$FL2@(#) \0", "SPSS"),
        ("t.json", lambda path: frame().to_json(path, orient="records"), "JSON"),
        ("t.bin", lambda path: frame().to_pickle(path), "pickle"),
        ("t.csv", gzip.compress(b"x\n1\n"), "compressed"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_format_that_is_not_read_is_named(name, content, message, tmp_path):
    path = tmp_path / name
    content(path) if callable(content) else path.write_bytes(content)
    with pytest.raises(ValueError, match=f"{name} is .*{message}"):
        TableFile(path)


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz"])
@pytest.mark.parametrize("separator", [",", "\t"])
@pytest.mark.parametrize("end", ['b,"12', 'b,"two\nli', 'b,"two\nlines\n', "b"])
def test_a_file_that_was_cut_short_is_refused(name, separator, end, tmp_path):
    def source(end):
        with pa.output_stream(tmp_path / name) as stream:
            stream.write(("site,x\n" + 'a,"1"\n' * 200 + end).replace(",", separator).encode())
        return TableFile(tmp_path / name)

    assert len(source('b,"12"').read(["x"])) == 201
    for read in (TableFile.read, in_pieces):
        with pytest.raises(ValueError, match="cut short"):
            read(source(end), ["site"])


def test_the_limit_on_size_covers_arrays_and_packed_text(tmp_path, monkeypatch):
    np.lib.format.open_memmap(tmp_path / "t.npy", "w+", "float32", (2, 9 * 2**26))  # it is sparse
    (tmp_path / "rows.csv").write_text("site\na\nb\n")
    with pytest.raises(ValueError, match="over 4 GiB"):
        TableFile(tmp_path / "t.npy", rows=tmp_path / "rows.csv").read(["features", "site"])
    (tmp_path / "t.npy").unlink()
    monkeypatch.setattr(reading, "MOST_BYTES", 1000)
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(b"x\n" + b"1\n" * 1000))
    with pytest.raises(ValueError, match="over 4 GiB"):
        TableFile(tmp_path / "t.csv.gz").read(["x"])


@pytest.mark.parametrize("blank", ["", '""'])
def test_a_table_of_rows_may_lack_groups(blank, tmp_path):
    np.save(tmp_path / "t.npy", MATRIX)
    (rows := tmp_path / "rows.csv").write_text(f"site\n{blank}\na\n{blank}\nb\nb\n{blank}\n")
    table = TableFile(tmp_path / "t.npy", ["site"], rows=rows).read(["site"], ["site"])
    assert table.site.dropna().to_dict() == {2: "a", 4: "b", 5: "b"} and len(table) == 6
    rows.write_text("site\n" + "a\n" * 5)
    with pytest.raises(ValueError, match="Received: 5"):
        TableFile(tmp_path / "t.npy", ["site"], rows=rows).read(["site"], ["site"])


@pytest.mark.parametrize("dtype", ["M8[h]", ">M8[m]", "M8[Y]", "M8[D]", "m8[D]", "m8[ns]", "g"])
def test_arrays_of_any_unit(dtype, tmp_path):
    np.savez(tmp_path / "t.npz", x=(array := np.arange(3).astype(dtype)))
    found = TableFile(tmp_path / "t.npz").read(["x"]).x
    np.testing.assert_array_equal(found.to_numpy().astype(dtype), array)


def test_vectors_may_start_blank(tmp_path):
    frame = pd.DataFrame({"site": "a", "emb": [None] * 25 + ["[1, 2]"]})
    frame.to_csv(path := tmp_path / "t.csv", index=False)
    found = vectors.matrix(TableFile(path).read(["emb"]).emb)
    np.testing.assert_array_equal(found, [[np.nan] * 2] * 25 + [[1, 2]])
    path.write_text("site,emb\na,NA\n")
    assert TableFile(path).read(["emb[0]", "emb[1]"]).isna().all(axis=None)


@pytest.mark.parametrize(
    "command",
    [
        "audit t.csv --groups site --predictions y --features y*",
        "audit t.csv --groups site --ignore x --features x",
        "erase t.csv --hide site --features site",
        pytest.param("adapt t.csv t.csv --label y --features y", marks=tensorflow_only),
    ],
)
def test_features_that_leave_nothing_are_refused(command, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("t.csv").write_text("site,x,y\na,1,0\nb,2,1\n")
    assert cli.main(command.split()) == 2
    assert "--features must name a column that has no other role" in capsys.readouterr().err


def test_categories_that_polars_wrote_can_be_kept(tmp_path):
    kinds = pl.Series(["x", "y"], dtype=pl.Categorical)
    pl.DataFrame({"kind": kinds, "id": ["a", "b"]}).write_ipc(tmp_path / "t.arrow")
    ((_, kept),) = TableFile(tmp_path / "t.arrow").pieces([], ["kind", "id"])
    writing.write(tmp_path / "t.csv", pa.table(kept))
    assert (tmp_path / "t.csv").read_text().split() == ["kind,id", "x,a", "y,b"]


def test_piped_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"x,y\n1,2\n")))
    assert TableFile(Path("-")).read(["y"]).y.tolist() == [2]


WRITERS = {
    "t.parquet": lambda path: frame().to_parquet(path),
    "t.feather": lambda path: frame().to_feather(path),
    "json.csv": lambda path: frame(MATRIX.tolist()).to_csv(path, index=False),
    "numpy.csv": lambda path: frame().to_csv(path),
    "t.npz": lambda path: np.savez(path, site=SITES, emb=MATRIX.astype(">f4")),
}


@pytest.mark.parametrize("name", WRITERS)
def test_vectors_in_every_format(name, tmp_path):
    WRITERS[name](tmp_path / name)
    source = TableFile(tmp_path / name, ["site"])
    assert source.others(["site", "age"]) == ["emb"]
    table = selecting.as_frame(source.read(["site", "emb"], ["site"]))
    assert list(table) == ["site", *ENTRIES] and table.site.tolist() == SITES
    np.testing.assert_allclose(table[ENTRIES], MATRIX, atol=1e-7)
    columns = [Column(entry, None, "number") for entry in ENTRIES]
    np.testing.assert_allclose(in_pieces(source, columns)[0], MATRIX, atol=1e-7)
    with pytest.raises(ValueError, match=r"vectors of 2 numbers.*Received: vectors of 3"):
        source.read(columns[:2])


def test_an_npy_file_with_its_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "PIECE_BYTES", 20)
    array, rows = tmp_path / "t.npy", tmp_path / "rows.csv"
    np.save(array, MATRIX)
    frame().drop(columns="emb").to_csv(rows, index=False)
    source = TableFile(array, ["site"], rows=rows)
    assert source.others(["site"]) == ["features"]
    table = source.read(["features", "site"], ["site"])
    assert (vectors.matrix(table.features) == MATRIX).all() and table.site.tolist() == SITES
    for names in (ENTRIES, ["x0", "x1", "x2"]):
        for each in (source, TableFile(array)):
            found, count = in_pieces(each, names)
            assert list(found) == names and (found.to_numpy() == MATRIX).all()
    assert in_pieces(source, ENTRIES)[1] > 1
    with pytest.raises(ValueError, match=r"with --rows table\.csv"):
        TableFile(array).find("site")
    for count in (5, 7):
        pd.DataFrame({"site": ["a"] * count}).to_csv(rows, index=False)
        with pytest.raises(ValueError, match=f"each of the 6 rows.*Received: {count}"):
            TableFile(array, rows=rows).read(["features", "site"])


def test_bad_arrays(tmp_path):
    np.savez(path := tmp_path / "t.npz", x=MATRIX, short=[1], objects=np.array([{}] * 6))
    for name, message in (("short", "6 rows in 'x', and 1 in 'short'"), ("objects", "objects")):
        with pytest.raises(ValueError, match=message):
            TableFile(path).read(["x", name])
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(ValueError, match="cut short"):
        TableFile(path).read(["x"])


@pytest.mark.parametrize(
    "make",
    [
        frame,
        lambda: frame(MATRIX.tolist()),
        lambda: frame(map(str, MATRIX.tolist())),
        lambda: pa.table(frame()),
        lambda: pl.DataFrame({"site": SITES, "emb": MATRIX, "age": range(6)}),
    ],
)
def test_vectors_in_frames(make):
    x = make()
    table = selecting.as_frame(x)
    assert list(table) == ["site", *ENTRIES, "age"]
    assert (table[ENTRIES].to_numpy() == MATRIX).all()
    assert (selecting.select(x, ["age", *ENTRIES]).to_numpy()[:, 1:] == MATRIX).all()
    for given in (["emb", "age"], [1, -1], "*e*b", [False, True, True]):
        assert selecting.chosen("ignore", given, x, table)[:3] == ENTRIES
    with pytest.raises(ValueError, match="As a mask"):
        selecting.chosen("hide", [True, False], x, table)


def test_missing_and_unequal_vectors():
    table = selecting.as_frame(frame([None, *MATRIX[1:]]))
    assert table[ENTRIES].isna().all(axis=1).tolist() == [True] + [False] * 5
    with pytest.raises(ValueError, match=r"'emb' must have one length.*3 in row 0, and 2 in row 5"):
        selecting.as_frame(frame([*MATRIX[:5], [1, 2]]))
    assert list(selecting.as_frame(frame(["[0,10]", "(10,20]"] * 3))) == ["site", "emb", "age"]


def test_stale_metadata_levels_and_masks(tmp_path):
    stored = pa.table(pd.DataFrame({"a": [1, 2, 3], "b": [4, 5, 6]}).set_index("a"))
    changed = stored.set_column(0, "b", pa.array(["x", "y", "z"]))
    assert selecting.as_frame(changed)["b"].tolist() == ["x", "y", "z"]
    indexed = pa.table(pd.DataFrame({"a": [5, 2, 3], "b": [4, 5, 6]}).set_index("a"))
    assert selecting.as_frame(indexed).to_dict("list") == {"a": [5, 2, 3], "b": [4, 5, 6]}
    numbered = pa.table(pd.DataFrame({"b": [4, 5, 6]}).rename_axis("id"))
    pq.write_table(numbered[1:], tmp_path / "t.parquet")
    assert TableFile(tmp_path / "t.parquet").header == ["b"]

    levels = pd.DataFrame({("sex", ""): ["f"], ("size", "min"): [1], ("size", "max"): [2]})
    table = selecting.as_frame(levels)
    assert list(table) == ["sex", "size_min", "size_max"]
    assert selecting.chosen("hide", ["sex", ("size", "max")], levels, table) == ["sex", "size_max"]

    masked = selecting.as_frame(np.ma.masked_equal([[1, -999], [3, 4]], -999))
    np.testing.assert_array_equal(masked, [[1, np.nan], [3, 4]])
