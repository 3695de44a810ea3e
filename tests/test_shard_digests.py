"""A job checks each shard that it reads, and the next `prepare` rebuilds a damaged one."""

import numpy as np
import pytest

import owod
from data_catalog import files
from data_catalog.cached_features import cached_features
from schemas.errors import DamagedShardError
from tests.helpers import all_features, computed


def zero_middle_bytes(path):
    content = bytearray(path.read_bytes())
    middle = len(content) // 2
    content[middle : middle + 64] = bytes(64)
    path.write_bytes(content)


def test_zeroed_features_stop_jobs_until_the_next_prepare(copy, catalog, tmp_path):
    root, training = tmp_path / "c", {"method": "tgood", "schedule": {"epochs": 0.1}}
    training |= {"catalog": root, "model": {"width": 16}}
    owod.train(out=tmp_path / "run", **training)
    copy()
    for path in root.glob("work/features/*/*"):
        zero_middle_bytes(path)
    with pytest.raises(DamagedShardError, match=r"\.arrow is missing or damaged"):
        owod.evaluate(catalog=root, run=tmp_path / "run")
    with pytest.raises(DamagedShardError, match="owod prepare"):
        owod.train(out=tmp_path / "second-run", **training)
    assert computed(copy()) == {"features": 112}
    np.testing.assert_array_equal(all_features(root), all_features(catalog))
    assert owod.verify(root).faults == []


def test_only_shards_that_are_read_are_hashed_and_only_once(copy, tmp_path, monkeypatch):
    opened, hashed_paths = owod.open_catalog(tmp_path / "c"), []
    index, digest_file = opened.table("features"), files.digest_file
    monkeypatch.setattr(files, "digest_file", lambda p: hashed_paths.append(p) or digest_file(p))
    for _ in range(2):
        cached_features(opened, index["image_id"]).take([0, 1])
    assert hashed_paths == [tmp_path / "c" / index["shard"][0].as_py()]
    assert len(index["shard"].unique()) == 2


def test_sql_refuses_a_table_shard_with_zeroed_bytes(copy, tmp_path):
    zero_middle_bytes(*tmp_path.glob("c/tables/boxes/*"))
    with pytest.raises(DamagedShardError, match="tables/boxes"):
        owod.open_catalog(tmp_path / "c").sql("SELECT count(*) FROM boxes")
