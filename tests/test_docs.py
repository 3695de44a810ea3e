import json
import re
import shlex
import shutil
from pathlib import Path

import pytest

from docs.make_reference import commands, pages
from owod.cli import app
from schemas.settings import dotted
from tests.helpers import ROOT, cli, write

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_reference_pages_are_current():
    for name, text in pages().items():
        assert (ROOT / "docs" / name).read_text("utf-8") == text, (
            "run python -m docs.make_reference"
        )


def commands_in(page):
    text = page.read_text("utf-8").replace("\\\n", " ")
    shown = "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL))
    return [shlex.split(line, comments=True) for line in re.findall(r"\bowod (.+)", shown)]


def test_every_command_is_shown_and_every_shown_command_parses():
    shown = [words for page in PAGES for words in commands_in(page)]
    used = {app.parse_args(words, exit_on_error=False)[0] for words in shown}
    assert used == set(commands(app).values())


# These wait for a person, or need a server or a large model. Each has a test of its own.
ELSEWHERE = re.compile(r"^(demo|serve|export)|^audit(?!.*--out)|s3://|--runner|--preset paper")
TOUR = (
    "../README",
    "data",
    "catalog",
    "nouns",
    "grounding",
    "training",
    "evaluation",
    "predicting",
    "scaling",
)


def test_the_manuals_commands_run(
    scenes, grounded, prefect_server, tiny_models, tmp_path, monkeypatch
):
    """In order, on the demo's scenes, with tiny models and short schedules."""
    monkeypatch.chdir(tmp_path)
    for name in ("coco", "my-dataset"):
        shutil.copytree(scenes, name)
    shutil.copytree(grounded, "catalog")
    shutil.copytree(scenes / "val", "photos")
    shutil.copy(scenes / "train/train-0000.jpg", "holiday.jpg")
    write(Path("table.csv"), "photo,english,german\nval-0000.jpg,a kite,ein Drachen\n")
    for name in ("found", "t1", "t2"):
        write(
            Path(f"{name}.json"),
            [{"image_id": "val-0000", "label": "cat", "score": 1, "bbox": [1, 1, 9, 9]}],
        )
    models = dotted(tiny_models)
    quick = {"schedule.epochs": 0.2, "replay.epochs": 0.2, "model.width": 16, "model.outlines": 5}
    extra = {"prepare": models, "train": quick, "sequence": quick}
    ran = set()
    for name in TOUR:
        for words in commands_in(ROOT / "docs" / f"{name}.md"):
            if not ELSEWHERE.search(" ".join(words)):
                words = [str(scenes / "split.toml") if w == "m-owodb" else w for w in words]
                words += [f"--set={key}={value}" for key, value in extra.get(words[0], {}).items()]
                app(words, exit_on_error=False, result_action="return_value")
                ran.add(words[0])
        if name == "../README":  # the other pages train on another split
            assert json.loads(Path("seen/detections.json").read_text())
            shutil.rmtree("run")
    assert ran == {name.split()[0] for name in commands(app)} - {
        "demo",
        "serve",
        "export",
        "data",
        "attributes",
    }


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.real_weights
def test_demo_then_the_readmes_python(tmp_path, monkeypatch, capsys):
    finished = cli("demo", "--out", "demo", cwd=tmp_path)
    assert finished.returncode == 0, finished.stderr
    assert "generated" in finished.stdout
    assert Path(tmp_path, "demo/detections.png").stat().st_size > 10_000
    monkeypatch.chdir(tmp_path)
    [program] = re.findall(r"```python\n(.*?)```", PAGES[0].read_text("utf-8"), re.DOTALL)
    names = {}
    exec(program, names)
    assert (names["scores"].map > 80, names["scores"].unknown_recall > 60) == (True, True)
    assert "umbrella" in capsys.readouterr().out
    # Its drawings are all alike, which must not narrow a noun to one part of them.
    assert names["catalog"].sql("FROM grounding_quality")["purity"][0].as_py() > 40
