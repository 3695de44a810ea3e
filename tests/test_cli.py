import csv
import json

import pyarrow.parquet as pq
import pytest

from tests.helpers import cli

QUERY = "SELECT '=1+1' AS text, -2 AS number, sum(1) AS total, 'nan'::DOUBLE AS odd, ['é'] AS items"


def test_exports(catalog, tmp_path):
    for form in ("csv", "jsonl", "parquet"):
        assert (
            cli("sql", QUERY, "--catalog", catalog, "--out", tmp_path / f"rows.{form}").returncode
            == 0
        )
    expected = {"text": "=1+1", "number": -2, "total": 1, "odd": None, "items": ["é"]}
    assert json.loads((tmp_path / "rows.jsonl").read_bytes()) == expected
    assert json.loads(cli("sql", QUERY, "--catalog", catalog, "--format", "json").stdout) == [
        expected
    ]
    assert pq.read_table(tmp_path / "rows.parquet")["text"].to_pylist() == ["=1+1"]
    _, row = csv.reader((tmp_path / "rows.csv").read_text("utf-8").splitlines())
    assert row[:3] == ["'=1+1", "-2", "1"]


def test_status_lists_contents_and_snapshots(catalog):
    lines = [line.split() for line in cli("status", "--catalog", catalog).stdout.splitlines()]
    assert next(line for line in lines if line[:1] == ["train"])[1] == "100"
    assert lines[-1][-1] == "latest"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["sql", "SELEC 1"], "syntax error"),
        (["sql", "FROM nope"], "The views are: images"),
        (["status", "--snapshot", "zz"], "names no snapshots"),
        (["train", "--out", "run", "--task", "9"], "has no task 9"),
        (["train", "--out", "run", "--set", "model.widht=3"], "no setting 'model.widht'"),
        (["train"], "out is required"),
        (["evaluate", "--task", "1"], "give either --run or --detections"),
        (["evaluate", "--run", "gone"], "There is no run at gone"),
        (["evaluate", "--task", "1", "--detections", "gone.json"], "Cannot read gone.json"),
        (["prepare", "gone", "--split", "m-owod"], "There is no split 'm-owod'"),
    ],
)
def test_a_mistake_gives_one_message(catalog, tmp_path, arguments, message):
    finished = cli(*arguments, "--catalog", catalog, cwd=tmp_path)
    assert (finished.returncode, finished.stdout) == (1, "")
    assert finished.stderr.startswith("Error: ")
    assert message in finished.stderr
