"""The formats that users bring and kmmd does not read, so that a message can name them."""

import re

#: What each is called, the suffixes that no text file has, and a pattern for its first bytes.
_FORMATS = (
    (
        "an HDF5 file, which is read only as AnnData in an .h5ad file",
        ".h5 .hdf5 .loom",
        rb"\x89HDF",
    ),
    ("a MATLAB file", "", rb"MATLAB \d\.\d MAT-file"),
    ("an Excel workbook", ".xlsx .xlsm .xlsb", rb"\xd0\xcf\x11\xe0"),
    ("an OpenDocument workbook", ".ods", None),
    ("an R data file", ".rds .rda .rdata", rb"RD[AX]\d\n|X\n\0"),
    ("an SPSS file", "", rb"\$FL[23]"),
    ("a SAS file", ".sas7bdat .xpt", None),
    ("a pickle, which could run code", ".pkl .pickle .joblib .pt .pth", rb"\x80[\x02-\x05]"),
    ("an SQLite database", "", rb"SQLite format 3\0"),
    ("an ORC or Avro file", ".orc .avro", None),
    ("an ARFF file", ".arff", None),
    ("a Matrix Market file", "", rb"%%MatrixMarket"),
    ("libsvm text", "", rb"(#.*\n)*[-+\d.,]+( qid:\d+)?( +\d+:[-+\d.eE]+)+\s"),
    ("JSON, which is read only as JSON Lines in a .jsonl file", "", rb'\s*(\[\s*)?\{\s*"'),
    ("a ZIP, tar or 7z archive", ".tar .tgz .7z", rb"PK\x03\x04|(?s:.{257})ustar"),
    ("compressed, and its name does not say how", "", rb"\x1f\x8b|BZh\d1AY|\xfd7zXZ|\(\xb5/\xfd"),
)


def refuse(name: str, suffix: str, start: bytes) -> None:
    """Raise an error if the file's suffix or its first bytes are those of such a format."""
    by_suffix = [kind for kind, suffixes, _ in _FORMATS if suffix.lower() in suffixes.split()]
    by_start = [kind for kind, _, pattern in _FORMATS if pattern and re.match(pattern, start)]
    if kinds := by_suffix or by_start:
        raise ValueError(f"{name} is {kinds[0]}. Save the table as CSV, Parquet or .npz.")
