"""Reruns, `verify`, `gc` and moving a catalog."""

import os
import shutil
from threading import Thread

import numpy as np
import pytest

import owod
from data_catalog.garbage import delete_garbage
from data_catalog.holds import GC, holding
from owod import OwodError
from tests.helpers import all_features, all_rows, cli, computed, contents, edit_json, photo, write


def age_holds(catalog):
    for hold in (catalog / "holds").iterdir():
        os.utime(hold, (0, 0))


def test_unchanged_rerun_reads_no_dataset_but_any_change_is_seen(copy, tmp_path, monkeypatch):
    first = copy()
    with monkeypatch.context() as patch:
        patch.setattr("pipelines.job.read_inputs", None)
        assert copy() == first

    def retitle(document):
        document["annotations"][0]["caption"] = document["annotations"][1]["caption"]

    changes = [
        lambda: edit_json(tmp_path / "d/annotations/captions_train.json", retitle),
        lambda: write(tmp_path / "c/overrides.toml", 'drop = ["kite"]'),
        lambda: (tmp_path / "d/train/train-0002.jpg").unlink(),
    ]
    seen = {first.snapshot.id}
    for change in changes:
        change()
        seen.add(copy().snapshot.id)
    assert len(seen) == 4
    assert copy(name="kept").snapshot == owod.open_catalog(tmp_path / "c", "kept").snapshot


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-40])


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("damage", [cut_short, flip_a_bit, os.unlink])
def test_damage_is_found_and_rebuilt(copy, catalog, tmp_path, damage):
    copy()
    root = tmp_path / "c"
    assert owod.verify(root).faults == []
    victims = [min(root.glob(place)) for place in ("tables/boxes/*", "work/features/*/*")]
    if damage is not os.unlink:  # no snapshot names this one, so it cannot be missed
        victims.append(min(root.glob("work/nouns/*/*")))
    for victim in victims:
        damage(victim)
    assert {root / fault.path for fault in owod.verify(root).faults} == set(victims)
    with pytest.raises(OwodError, match="owod verify"):
        owod.open_catalog(root).table("boxes")
    assert computed(copy()).keys() == {"features", *["nouns"] * (damage is not os.unlink)}
    assert all_rows(root) == all_rows(catalog)
    np.testing.assert_array_equal(all_features(root), all_features(catalog))
    assert owod.verify(root).faults == []


def test_truncation_is_rebuilt_without_verify(copy, catalog, tmp_path):
    latest, root = copy().snapshot.id, tmp_path / "c"
    for place in ("tables/images/*", "work/features/*/*", f"snapshots/{latest}.json"):
        for path in root.glob(place):
            cut_short(path)
    assert computed(copy()) == {"features": 112}
    assert all_rows(root) == all_rows(catalog)


def test_verify_and_sql_name_a_damaged_shard(copy, tmp_path):
    [shard] = (tmp_path / "c/tables/boxes").iterdir()
    cut_short(shard)
    for command in (["verify"], ["sql", "FROM boxes"]):
        finished = cli(*command, "--catalog", tmp_path / "c")
        assert finished.returncode == 1
        assert shard.name in finished.stdout + finished.stderr


def test_gc_keeps_named_and_busy_snapshots(copy, tmp_path, tiny_dino):
    root, small = tmp_path / "c", {"model": str(tiny_dino), "size": 56}
    original = owod.open_catalog(root)
    for name, drop in (("march", "kite"), (None, "clock"), (None, "apple"), (None, "umbrella")):
        write(root / "overrides.toml", f'drop = ["{drop}"]')
        copy(name=name, backbone=small)
    kept = {name: all_rows(root, name) for name in ("march", "previous", "latest")}
    mine, debris = write(root / "work/notes.txt", "mine"), write(root / "work/x/.a.partial", "")
    assert len(owod.gc(root).spared) == 2  # someone may still be reading them

    age_holds(root)
    with original.held():
        assert len(owod.gc(root, delete=True).snapshots) == 1
        assert owod.verify(root).faults == []
    before, shown = contents(root), cli("gc", "--catalog", root).stdout
    assert original.snapshot.id in shown and "work/features" in shown
    assert contents(root) == before
    assert "Deleted 1 snapshots" in cli("gc", "--catalog", root, "--yes").stdout

    assert {name: all_rows(root, name) for name in kept} == kept
    assert (mine.exists(), debris.exists(), owod.verify(root).faults) == (True, False, [])
    assert len({path.parent for path in root.glob("work/features/*/*")}) == 1
    assert computed(copy(backbone=small)) == {}


def test_gc_and_prepare_wait_for_each_other(copy, tmp_path, monkeypatch):
    from pipelines.job import Job

    root, publish, during = tmp_path / "c", Job.publish, []
    store = owod.open_catalog(root).store
    write(root / "work/x/.a.partial", "")
    shown = owod.gc(root)
    monkeypatch.setattr(
        Job, "publish", lambda job: during.append(delete_garbage(store, shown)) or publish(job)
    )
    with holding(root, GC):
        preparing = Thread(target=copy)
        preparing.start()
        preparing.join(2)
        assert preparing.is_alive() and not during
    preparing.join()
    assert shown.files and [(g.preparing, g.files) for g in during] == [(True, {})]


def test_catalog_and_dataset_move_together(copy, tmp_path, prepare, scenes):
    copy()
    away = tmp_path / "another machine"
    away.mkdir()
    for name in "cd":
        shutil.move(tmp_path / name, away)
    moved = owod.open_catalog(away / "c")
    for images in (moved.table("images"), moved.sql("FROM images")):
        assert images["path"][0].as_py() == str(away / "d/train/train-0000.jpg")
    assert f"'{away / 'd'}'" in moved.prepare_command()
    photo(away / "d/unlisted.jpg")
    assert computed(copy(away / "d", catalog=away / "c")) == {}
