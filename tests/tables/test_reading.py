"""Tables as people save them, and `kmmd audit` on them."""

import json

import numpy as np
import pandas as pd
import pytest

from kmmd import MMDWarning, cli
from kmmd.datasets import tables

CLEAN = (
    "site,height,kind,day\nnorth,1.5,red,2024-01-31\nNA,,blue,2024-02-01\nsouth,-2.25,,2024-12-01\n"
)


def read(text, tmp_path):
    (tmp_path / "t.csv").write_bytes(text.encode() if isinstance(text, str) else text)
    return tables.read(tmp_path / "t.csv", ["site"], ["site"]).reset_index(drop=True)


@pytest.mark.parametrize(
    "retype",
    [
        lambda text: text,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: text.replace(",", "\t").replace(",,", ",n/a,"),
        lambda text: text.replace(",", " | "),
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
    assert table.kind.fillna("").tolist() == ["red", "blue", ""]
    assert table.day.dt.month.tolist() == [1, 2, 12]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.encode("utf-16"), "not UTF-8"),
        ("", "no header"),
        ("site,x\n", "no rows"),
        ("site,x,x\na,1,2\n", "two columns named 'x'"),
        ("site,x\na,1\nb,2\nc,3,4,5\nd,1\n", "line 4|more cells"),
        ("site;x\na;1,234\nb;2,500\n", "line 2.*decimals or thousands"),
        ("site;x;y\na;1,5;2.130\n", "may mark thousands"),
        ("site,day\na,01/02/2024\n", "day or with the month"),
        ("site,x\n" + "".join(f"a,{i}\n" for i in range(30)) + "b,5 kg\n", "line 32: '5 kg'"),
    ],
)
def test_what_is_ambiguous_is_refused(content, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        read(content, tmp_path)


def test_letter_case_and_a_saved_index_are_told(tmp_path):
    with pytest.warns(MMDWarning) as told:
        table = read(",site\n0,North\n1,North\n2,north\n", tmp_path)
    assert table.to_dict("list") == {"site": ["North"] * 3} and len(told) == 2


def test_the_audit_command(tmp_path, capsys):
    random = np.random.default_rng(0)
    wide = random.integers(0, 2, 300)
    table = pd.DataFrame(
        {
            "id": np.arange(300) + 1000 * wide,
            "<b>width</b>": random.normal(size=300) * (1 + 9 * wide),
            "gaps": np.where(random.random(300) < 0.2, np.nan, random.random(300)),
            "Site": 2 * wide - 1,
            "said": wide,
        }
    )
    table.to_csv(tmp_path / "t.csv", index=False)
    table.to_parquet(tmp_path / "t.parquet")

    def audit(name, *more):
        flags = ["--groups", "site", "--ignore", "id", "--predictions", "said"]
        return cli.main(["audit", str(tmp_path / name), *flags, *map(str, more)])

    assert audit("t.csv", "--max-probe", 0.6, "--json", tmp_path / "csv.json") == 1
    assert audit("t.parquet", "--max-leak", 0.99, "--json", tmp_path / "parquet.json") == 0
    assert audit("t.csv", "--max-leak", 0.3) == 1
    found, same = (json.loads((tmp_path / f"{n}.json").read_text()) for n in ("csv", "parquet"))
    assert found["leak"] == pytest.approx(same["leak"], abs=0.02) and 0.65 < found["leak"] < 0.9
    assert set(found["sizes"]) == {"-1", "1"} and found["parity_gap"] == 1
    assert found["columns"] == ["<b>width</b>", "gaps"]
    page = (tmp_path / "t.audit.html").read_text()
    assert "<b>" not in page and page.index("Leak of each") < page.index("Certif") < page.index(
        "Probes"
    )

    assert audit("t.csv", "--units", "idd") == audit("t.csv", "--labels", "gaps") == 2
    assert audit("t.csv", "--json", tmp_path / "t.csv") == 2
    errors = capsys.readouterr().err
    assert "Did you mean 'id'" in errors and "'gaps' has no value" in errors
