"""No command overwrites or deletes a file that it did not write."""

import shutil

import pytest

from data_catalog.outputs import OutputDirectory, OutputFile
from data_catalog.store import Store
from owod.cli import app
from owod.demo.scenes import generate_scenes
from schemas.errors import OutputError
from tests.helpers import ROOT, contents, photo, write


@pytest.fixture
def run_command(tmp_path, monkeypatch):
    """Runs a command in-process, beside a copy of the stored catalog and run."""
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/stored/0.1.0", tmp_path, dirs_exist_ok=True))
    return lambda *arguments: app(list(arguments), result_action="return_value")


def test_output_file_replaces_only_its_own_unmodified_content(tmp_path):
    path = write(tmp_path / "rows.csv", "")  # as `mktemp` leaves it
    for content in (b"first", b"second"):
        OutputFile(path, "sql").write_bytes(content)
        assert path.read_bytes() == content
    with pytest.raises(OutputError, match=r"rows\.csv exists.*another --report"):
        OutputFile(path, "evaluate", "--report")
    checked_earlier = OutputFile(path, "sql")
    path.write_bytes(b"edited")
    with pytest.raises(OutputError, match="modified since"):
        OutputFile(path, "sql")
    with pytest.raises(OutputError, match="modified since"):
        checked_earlier.write_bytes(b"third")
    assert path.read_bytes() == b"edited"


def test_output_directory_is_new_empty_or_the_commands_own(tmp_path):
    write(tmp_path / "album" / "IMG_0001.jpg", "user data")
    with pytest.raises(OutputError, match=r"not empty.*IMG_0001\.jpg"):
        OutputDirectory(tmp_path / "album", "predict")
    with pytest.raises(OutputError, match="is a file"):
        OutputDirectory(tmp_path / "album" / "IMG_0001.jpg" / "out", "predict")

    write(tmp_path / "out" / ".gitkeep", "")
    OutputDirectory(tmp_path / "out", "predict").write_bytes("sub/a.jpg", b"first")
    moved = shutil.move(tmp_path / "out", tmp_path / "moved")
    write(moved / "b.jpg", "user data")
    output = OutputDirectory(moved, "predict")
    output.write_bytes("sub/a.jpg", b"second")
    assert (moved / "sub" / "a.jpg").read_bytes() == b"second"
    with pytest.raises(OutputError, match=r"b\.jpg exists"):
        output.check_files(["sub/a.jpg", "b.jpg"])
    with pytest.raises(OutputError, match="not empty"):
        OutputDirectory(moved, "audit")


def test_interrupted_write_can_be_repeated(tmp_path):
    OutputDirectory(tmp_path, "predict").write_bytes("a.jpg", b"first")
    expected = contents(tmp_path)
    output = OutputDirectory(tmp_path, "predict")
    with pytest.raises(KeyboardInterrupt), output.open_file("a.jpg") as stream:
        stream.write(b"sec")
        raise KeyboardInterrupt
    assert contents(tmp_path) == expected
    OutputDirectory(tmp_path, "predict").write_bytes("a.jpg", b"second")
    assert (tmp_path / "a.jpg").read_bytes() == b"second"


@pytest.mark.parametrize(
    ("arguments", "user_file"),
    [
        (["predict", "scenes/val", "--run", "run", "--out", "album"], "album/val-0000.jpg"),
        (["audit", "--catalog", "catalog", "--out", "site"], "site/audit.css"),
        (["unknowns", "--catalog", "catalog", "--out", "site"], "site/index.html"),
        (["sql", "SELECT error('not run')", "--catalog", "catalog", "--out", "a.csv"], "a.csv"),
        (["export", "--run", "run", "--out", "model.onnx"], "model.onnx"),
        (["demo", "--out", "."], "scenes/split.toml"),
    ],
)
def test_command_refuses_a_user_file(run_command, tmp_path, arguments, user_file):
    write(tmp_path / user_file, "user data")
    shutil.rmtree(tmp_path / "dino")  # the refusal comes before any model is loaded
    expected = contents(tmp_path)
    with pytest.raises(OutputError, match="--out"):
        run_command(*arguments)
    assert contents(tmp_path) == expected


def test_repeated_predict_keeps_an_image_that_the_user_replaced(run_command, tmp_path):
    arguments = ["predict", "scenes/val", "--run", "run", "--out", "out"]
    run_command(*arguments, "--threshold", "1")
    assert (tmp_path / "out/detections.json").read_text() == "[]\n"
    run_command(*arguments, "--threshold", "0")
    assert "val-0001" in (tmp_path / "out/detections.json").read_text()
    photo(tmp_path / "out/val-0001.jpg")
    expected = contents(tmp_path / "out")
    with pytest.raises(OutputError, match=r"val-0001\.jpg exists"):
        run_command(*arguments)
    assert contents(tmp_path / "out") == expected


def test_repeated_audit_deletes_only_its_own_thumbnails(run_command, tmp_path):
    arguments = ["audit", "--catalog", "catalog", "--out", "site", "--where"]
    run_command(*arguments, "subset = 'val'")
    assert {path.name for path in tmp_path.glob("site/photos/*")} == {"0.jpg", "1.jpg"}
    photo(tmp_path / "site/photos/2024-holiday.jpg")
    run_command(*arguments, "image_id = 'val-0001'")
    assert {path.name for path in tmp_path.glob("site/photos/*")} == {"0.jpg", "2024-holiday.jpg"}


def test_repeated_demo_keeps_edited_scenes_and_another_datasets_catalog(run_command, tmp_path):
    OutputDirectory(tmp_path / "demo", "demo").claim_directory()
    shutil.copytree(tmp_path / "catalog", tmp_path / "demo/catalog")
    with pytest.raises(OutputError, match="not of the demo's scenes"):
        run_command("demo")
    for _ in range(2):
        generate_scenes(tmp_path / "demo/scenes", {"train": 1})
    split_file = write(tmp_path / "demo/scenes/split.toml", "edited")
    with pytest.raises(OutputError, match=r"split\.toml exists"):
        generate_scenes(tmp_path / "demo/scenes", {"train": 1})
    assert split_file.read_text() == "edited"


@pytest.mark.parametrize(
    "user_file", ["notes.txt", "names/latest", "holds/a.txt", "snapshots/2024.json", "work"]
)
def test_directory_with_user_files_is_not_a_catalog(tmp_path, user_file):
    write(tmp_path / user_file, "user data")
    with pytest.raises(OutputError, match=f"--catalog .* contains '{user_file}'"):
        Store(tmp_path).require_catalog_or_empty()


def test_interrupted_first_prepare_leaves_a_usable_catalog(tmp_path):
    root = shutil.copytree(ROOT / "tests/stored/0.1.0/catalog", tmp_path / "catalog")
    for directory in ("names", "snapshots"):
        shutil.rmtree(root / directory)
    write(root / f"holds/prepare.{'0' * 32}", "")
    write(root / "overrides.toml", "")
    Store(root).require_catalog_or_empty(allow=["overrides.toml"])
    write(root / "tables/prices.csv", "user data")
    with pytest.raises(OutputError, match=r"contains 'tables/prices\.csv', which"):
        Store(root).require_catalog_or_empty(allow=["overrides.toml"])
