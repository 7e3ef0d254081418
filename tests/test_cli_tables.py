"""Ids and exclusions as people save them, and picks as CSV or JSON."""

import csv
import io
import json

import numpy as np
import pytest

import flashbald as fb
from pools import ensemble

POOL = ensemble(8, 12, 4)
IDS = ["007", "7", "1e5", "=1+2", "é 1,5", "-3", 'say "4"', "2024-01-02"]
ORDER = fb.select(POOL, 8, method="bald").indices.tolist()


def table(rows, delimiter=",", end="\n"):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator=end).writerows(rows)
    return text.getvalue()


FORMS = {
    "plain.txt": lambda ids: "\n".join(ids),
    "windows.txt": lambda ids: "\ufeff" + "\r\n".join([*ids, "", ""]),
    "old mac.txt": lambda ids: "\r".join(ids),
    "padded.txt": lambda ids: "".join(f" {x} \n\n" for x in ids),
    "header.txt": lambda ids: "\n".join(["Sample", *ids]),
    "bare.csv": lambda ids: table([x] for x in ids),
    "header.csv": lambda ids: table([["Filename"], *([x] for x in ids)]),
    "trailing.csv": lambda ids: table([x, ""] for x in ids),
    "excel.CSV": lambda ids: (
        "\ufeff"
        + table([["size", "ID"], ["", ""], *(["1,5", x] for x in ids), ["", ""]], ";", "\r\n")
    ),
    "hinted.csv": lambda ids: "sep=;\n" + table([["id", "n"], *([x, 1] for x in ids)], ";"),
    "titled.csv": lambda ids: table([["Pool", ""], [], ["id", "n"], *([x, 1] for x in ids)]),
    "pandas.csv": lambda ids: table([["", "id"], *enumerate(ids)]),
    "tabs.tsv": lambda ids: table([["n", "id"], *([1, x] for x in ids)], "\t"),
}


@pytest.fixture
def pick(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("pool.npy", POOL)
    (tmp_path / "ids.txt").write_text("\n".join(IDS))

    def pick(*arguments, size=3, **files):
        for option, (name, text) in files.items():
            (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
            arguments += f"--{option.replace('_', '-')}", name
        status, out, err = run("select", "pool.npy", "--method", "bald", "-b", size, *arguments)
        assert (status, bool(out)) == ((1, False) if err else (0, True))
        return out or err

    return pick


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_picks(pick, name):
    gone, form = ORDER[:6:2], FORMS[name]
    expected = [i for i in ORDER if i not in gone]
    files = {"ids": (name, form(IDS)), "exclude_file": ("x " + name, form([IDS[i] for i in gone]))}
    assert json.loads(pick("--json", size=5, **files))["ids"] == [IDS[i] for i in expected]
    by_index = pick(size=5, given_file=(name, form([str(i) for i in gone])))
    assert list(map(int, by_index.split())) == expected


def test_ids_stay_text_and_picks_can_be_excluded_next_time(pick):
    everything = pick("--ids", "ids.txt", "--csv", size=8)
    assert '"007",0,' in everything
    assert {"'=1+2", "'-3"} < {row["id"] for row in csv.DictReader(io.StringIO(everything))}
    assert "has 0 points" in pick("--ids", "ids.txt", exclude_file=("picks.csv", everything))
    assert pick(size=1, exclude_file=("picks.csv", pick("--csv"))) == f"{ORDER[3]}\n"
    assert "007" not in pick("--ids", "ids.txt", "--exclude", "007, 1e5", size=6).splitlines()


def test_indices_and_ids_that_are_numbers_are_not_confused(pick):
    ids = {"ids": ("numbers.txt", "\n".join("76543210"))}
    both, indices = pick("--csv", **ids), pick("--csv")
    assert pick(size=1, exclude_file=("x.csv", both)) == f"{ORDER[3]}\n"
    assert "has indices" in pick(exclude_file=("x.csv", indices), **ids)


def test_scores_come_with_their_ids(pick, run):
    rows = list(
        csv.DictReader(io.StringIO(run("score", "pool.npy", "--ids", "ids.txt", "--csv")[1]))
    )
    assert [float(row["score"]) for row in rows] == fb.bald(POOL).tolist()
    assert json.loads(run("score", "pool.npy", "--ids", "ids.txt", "--json")[1])["ids"] == IDS


def test_a_column_is_chosen_by_name_or_number(pick):
    rows = [[i, x] for i, x in enumerate(IDS)]
    expected = pick("--ids", "ids.txt")
    assert pick("--column", "Key", ids=("a.csv", table([["id", "key"], *rows]))) == expected
    assert pick("--column", "2", ids=("a.csv", table(rows))) == expected
    assert "several columns" in pick("--ids", "a.csv")
    assert "no column 'x'" in pick("--ids", "a.csv", "--column", "x")


@pytest.mark.parametrize("text", ["{}.0", "{:.18e}"])
def test_indices_as_pandas_and_numpy_write_them(pick, text):
    assert pick(size=1, exclude_file=("x.txt", text.format(ORDER[0]))) == f"{ORDER[1]}\n"


@pytest.mark.parametrize("text", ["", "\ufeff\r\n", "index\n"])
def test_an_empty_list_excludes_nothing(pick, text):
    assert pick(exclude_file=("x.csv", text)) == pick()


@pytest.mark.parametrize(
    ("option", "text", "message"),
    [
        ("ids", "\n".join("abcdefghi"), "9 ids for 8 points, from 'a' to 'i'"),
        ("ids", "\n".join(["id", *IDS[1:]]).replace(",", ""), "7 ids for 8 points"),
        ("ids", "a\nb\na", "lines 1 and 3 both have 'a'"),
        ("ids", "id,n\na,1\n,2", "line 3: the id is missing"),
        ("ids", "a\nb".encode("utf-16"), "not UTF-8"),
        ("ids", "a\nb".encode("utf-16-le"), "not UTF-8"),
        ("exclude_file", "1\n1.000", "line 2: '1.000' is not an index"),
        ("exclude_file", "8", "index 8 is outside the pool"),
        ("exclude_file", "cat", "'cat' is not an index"),
    ],
)
def test_a_doubtful_file_is_refused_with_its_cause(pick, option, text, message):
    assert message in pick(**{option: ("x.csv", text)})
