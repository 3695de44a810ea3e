"""The audit page and the evaluation report, in real Chromium."""

import json
import shutil
import subprocess
import sys
import tomllib
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest
from playwright.sync_api import expect, sync_playwright

import owod
from tests.helpers import cli, edit_json, write

HOSTILE = '🙂 A kite </script><img src=x onerror="window.hacked=1"> <b>and</b> a toaster'


@pytest.fixture(scope="module")
def audited(scenes, catalog, prepare, tmp_path_factory):
    """A catalog with a hostile, an empty and a looping caption."""
    folder = tmp_path_factory.mktemp("audit")
    dataset, path = shutil.copytree(scenes, folder / "d"), shutil.copytree(catalog, folder / "c")

    def replace_captions(document):
        for row, text in zip(
            document["annotations"], (HOSTILE, "", "a cup a cup a cup"), strict=False
        ):
            row["caption"] = text

    edit_json(dataset / "annotations/captions_train.json", replace_captions)
    prepare(dataset, catalog=path, split=dataset / "split.toml")
    return path


@pytest.fixture
def address(audited):
    command = [sys.executable, "-m", "owod", "audit", "--catalog", audited, "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        yield server.stdout.readline().strip()
        server.terminate()
    (audited / "overrides.toml").unlink(missing_ok=True)


@pytest.fixture
def page():
    chromium = next(
        filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
    )
    assert chromium, "The browser tests need Chromium on PATH."
    with sync_playwright() as playwright:
        page, problems = playwright.chromium.launch(executable_path=chromium).new_page(), []
        page.on("pageerror", lambda error: problems.append(error))
        page.on(
            "console", lambda message: message.type == "error" and problems.append(message.text)
        )
        yield page
    assert not problems


def test_html_in_a_caption_stays_text(page, address):
    page.goto(address)
    caption = page.locator("article li").first
    expect(caption).to_have_text(HOSTILE)
    assert {"kite", "toaster"} <= set(caption.locator(".novel").all_inner_texts())
    assert (page.evaluate("window.hacked"), caption.locator("img, b").count()) == (None, 0)


def test_filters_agree_with_sql(page, address, audited):
    def shows(query):
        count = len(owod.open_catalog(audited).sql(query))
        assert 0 < count < 112
        expect(page.locator("#count")).to_have_text(f"{count} of 112 images")

    page.goto(address)
    page.fill("#search", "SNOW red")
    shows("FROM captions WHERE caption ILIKE '%snow%' AND caption ILIKE '%red%'")
    page.fill("#search", "")
    page.click("#nouns .row:has-text('kite')")
    shows("FROM novel_nouns WHERE task = 1 AND noun = 'kite'")
    page.click("#reasons .row:has-text('kind-of-known')")
    shows(
        "SELECT DISTINCT image_id FROM noun_decisions WHERE task = 1 AND reason = 'kind-of-known'"
    )
    page.click("#chips button")
    page.check("#bare")
    shows("FROM images ANTI JOIN (FROM novel_nouns WHERE task = 1) USING (image_id)")


def test_empty_and_looping_captions_are_flagged(page, address):
    page.goto(address)
    page.check("#flagged")
    expect(page.locator("article mark")).to_have_text(["empty", "looping"])
    expect(page.locator("article")).to_have_count(2)


def test_a_later_task_knows_more(page, address):
    page.goto(address + "#noun=umbrella")
    first = page.locator("article").first
    expect(first.locator(".novel:has-text('umbrella')")).to_be_visible()
    expect(first.locator(".box:has-text('umbrella')")).to_have_count(0)
    page.click("#tasks button:has-text('Task 2')")
    expect(first.locator(".known:has-text('umbrella')")).to_be_visible()
    expect(first.locator(".box:has-text('umbrella')")).to_have_count(1)


def test_corrections_are_written_and_can_be_undone(page, address, audited):
    file = write(audited / "overrides.toml", '# ours\nkeep = ["Toaster"]\n')
    page.goto(address)
    toaster = page.locator(".noun:has-text('toaster')")
    toaster.click()
    page.select_option("#treat-as", "car")
    expect(toaster).to_have_class("noun known")
    expect(page.locator("#saved")).to_contain_text("owod prepare")
    page.locator(".noun:has-text('kite')").first.click()
    page.click("[data-action=drop]")
    expect(page.locator("#saved")).to_contain_text("2 corrections")
    assert tomllib.loads(file.read_text()) == {
        "keep": [],
        "drop": ["kite"],
        "treat_as": {"toaster": "car"},
    }
    assert "# ours" in file.read_text()
    page.reload()
    toaster.click()
    page.click("[data-action=reset]")
    expect(toaster).to_have_class("noun novel")


def test_server_serves_and_accepts_nothing_else(address, audited):
    def status(path, body=None, **headers):
        try:
            return urlopen(
                Request(address + path, body, {"Content-Type": "application/json", **headers})
            ).status
        except HTTPError as error:
            return error.code

    assert address.startswith("http://127.0.0.1:")
    assert status("photos/0.jpg") == 200
    assert [
        status(p) for p in ("photos/112.jpg", "photos/-1.jpg", "server.py", "..%2Fstore.py")
    ] == [404] * 4
    assert status("", Host="elsewhere.test") == 400
    assert status("overrides", json.dumps({"noun": "kite", "action": "drop"}).encode()) == 403
    assert not (audited / "overrides.toml").exists()


def test_static_copy_opens_from_disk(page, audited, tmp_path):
    assert (
        cli(
            "audit", "--catalog", audited, "--out", tmp_path, "--where", "subset = 'val'"
        ).returncode
        == 0
    )
    page.goto((tmp_path / "index.html").as_uri())
    expect(page.locator("article img").first).to_have_js_property("naturalWidth", 320)
    page.select_option("#subset", "val")
    expect(page.locator("#count")).to_have_text("12 of 12 images")
    page.locator(".noun").first.click()
    expect(page.locator("#correct")).to_be_hidden()
    assert str(audited.parent) not in (tmp_path / "index.html").read_text()


def test_report_sets_tasks_side_by_side(page, catalog, tmp_path):
    opened = owod.open_catalog(catalog)
    query = """
        SELECT image_id, if(task <= {0}, label, 'cat') AS label,
               if(task <= {0}, 0.9, 0.5) AS score, [x1, y1, x2 - x1, y2 - y1] AS bbox
        FROM boxes JOIN classes USING (label) WHERE image_id LIKE 'val%'"""
    command = ["evaluate", "--catalog", catalog, "--report", tmp_path / "r.html"]
    for task in (1, 2):
        cli("sql", query.format(task), "--catalog", catalog, "--out", tmp_path / f"{task}.json")
        command += ["--task", task, "--detections", tmp_path / f"{task}.json"]
    assert cli(*command).returncode == 0
    page.goto((tmp_path / "r.html").as_uri())
    hidden = len(opened.sql(f"FROM ({query.format(1)}) WHERE score = 0.5"))
    assert page.locator("#summary td").all_inner_texts() == [
        "0.0",
        "0.0000",
        str(hidden),
        *["100.0"] * 4,
    ]
    expect(page.locator(".note").first).to_contain_text(
        f"split.toml, snapshot {opened.snapshot.id}"
    )
    assert page.locator("polyline").count() == 6 + 10
    expect(page.locator("img").first).to_have_js_property("naturalWidth", 420)


def test_grounded_boxes_are_shown_for_their_task(grounded, page, tmp_path):
    assert cli("audit", "--catalog", grounded, "--out", tmp_path).returncode == 0
    page.goto((tmp_path / "index.html").as_uri() + "#subset=train")
    catalog, first = owod.open_catalog(grounded), page.locator("article:has(.grounded)").first
    image_id = first.locator("h3").evaluate("heading => heading.firstChild.data")
    nouns = catalog.sql(
        "SELECT noun FROM grounded_boxes WHERE task = 1 AND image_id = ?", [image_id]
    )
    shown = [text.rpartition(" ")[0] for text in first.locator(".grounded").all_text_contents()]
    assert sorted(shown) == sorted(nouns["noun"].to_pylist())
    purity = catalog.sql("SELECT purity FROM grounding_quality WHERE task = 1")["purity"][0].as_py()
    expect(page.locator("#grounding b")).to_have_text(f"{purity:.0f}%")
    page.locator("#show-grounded").uncheck()
    expect(first.locator(".grounded").first).to_be_hidden()
