import json
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import owod
from benchmarks.naive_evaluator import naive_scores
from data_catalog.readers.coco import COCO_O_DOMAINS
from owod import OwodError
from schemas import tables
from schemas.splits import Split, SplitClass
from tests.helpers import cli, write
from trainer.evaluation import matching, report
from trainer.evaluation.detections import check_detections, detections_table
from trainer.evaluation.ground_truth import GroundTruth
from trainer.evaluation.metrics import score
from trainer.evaluation.protocols import as_printed

KNOWN = ["cat", "dog"]
SPLIT = Split("s", (SplitClass(1, "cat", ""), SplitClass(1, "dog", ""), SplitClass(2, "kite", "")))

# A coarse grid makes equal overlaps, and overlaps of exactly one half, common.
PLACES, SIDES = st.sampled_from([0, 4, 5, 8.25]), st.sampled_from([4, 5, 8, 9, 10, 19.15])
BBOXES = st.tuples(PLACES, PLACES, SIDES, SIDES)
IDS, RARELY = st.sampled_from("abc"), st.sampled_from([False, False, False, True])
IMAGES = st.lists(
    st.tuples(st.sampled_from(["voc", "coco"]), st.integers(1, 3)), min_size=4, max_size=4
)
BOXES = st.lists(
    st.tuples(IDS, st.sampled_from([*KNOWN, "kite", "cup"]), BBOXES, RARELY, RARELY),
    min_size=1,
    max_size=14,
)
DETECTIONS = st.lists(
    st.fixed_dictionaries(
        {
            "image_id": st.sampled_from("abcd"),
            "label": st.sampled_from([*KNOWN, "unknown"]),
            "score": st.sampled_from([0.1, 0.5, 0.5004, 0.9]),
            "bbox": BBOXES,
        }
    ),
    max_size=40,
    unique_by=str,
)


def ground_truth(images, boxes):
    listed = [
        (i, "val", None, 40, 40, None, layout, None, n)
        for i, (layout, n) in zip("abcd", images, strict=True)
    ]
    corners = [(i, label, x, y, x + w, y + h, *flags) for i, label, (x, y, w, h), *flags in boxes]
    made = {"images": listed, "boxes": corners, "categories": []}
    return GroundTruth.from_tables(
        {n: tables.from_rows(r, tables.STORED[n]) for n, r in made.items()}, SPLIT, None, ""
    )


def evaluate(truth, detections, protocol, rule="area"):
    return score(
        truth, check_detections(detections_table(detections, ""), truth, 1, ""), 1, protocol, rule
    )


@settings(max_examples=300)
@given(
    IMAGES,
    BOXES,
    DETECTIONS,
    st.booleans(),
    st.sampled_from(["area", "11-point"]),
    st.sampled_from([3, 1000]),
)
def test_equals_the_naive_loop_in_any_order(images, boxes, detections, paper, rule, pairs):
    truth, protocol = ground_truth(images, boxes), "paper" if paper else "clean"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(matching, "_PAIRS_AT_ONCE", pairs)
        ours = evaluate(truth, detections, protocol, rule)
    assert evaluate(truth, detections[::-1], protocol, rule).scores == ours.scores

    # The loop takes ties in the order given, so it is given the order that owod chose.
    ranked = np.vstack(ours.detections.take(ours.matches.rows)).T.tolist()
    alone = (evaluate(truth, [row], protocol).detections for row in detections)
    ranks = [ranked.index(np.vstack(one).T[0].tolist()) for one in alone]
    ordered = [detections[i] for i in np.argsort(ranks)]
    expected = naive_scores(
        truth.images.to_pylist(), truth.boxes.to_pylist(), ordered, KNOWN, paper, rule
    )
    assert {name: getattr(ours.scores, name) for name in expected} == pytest.approx(expected)


@given(st.lists(st.integers(-(10**7), 10**7)), st.sampled_from([1, 3]))
def test_rounding_equals_text_formatting(numbers, decimals):
    values = np.array([(number * 5) / 10 ** (decimals + 1) for number in numbers])
    assert as_printed(values, decimals).tolist() == [float(f"{v:.{decimals}f}") for v in values]


@pytest.mark.parametrize("case", range(3))
def test_matches_the_reference_evaluator(real_data, case):
    expected = json.loads((real_data / "evaluator/expected.json").read_text())[case]
    file = real_data / "evaluator" / expected["detections"]
    source = {
        "dataset": real_data / expected["dataset"],
        "split": expected["split"],
        "task": expected["task"],
    }
    tolerances = {"unknown_recall": 1e-5, "a_ose": 0, "wilderness_impact": 0.001}
    for rule, figures in ((None, expected["ap_11_point"]), ("area", expected["ap_area"])):
        scores = owod.evaluate(file, protocol="paper", ap=rule, **source)
        for name, value in figures.items():
            assert getattr(scores, name) == pytest.approx(value, abs=tolerances.get(name, 0.25)), (
                name
            )
    shuffled = json.loads(file.read_text())
    random.Random(0).shuffle(shuffled)
    assert owod.evaluate(shuffled, protocol="paper", ap="area", **source) == scores


def found(image, label, bbox, score=0.9):
    return {"image_id": image, "label": label, "score": score, "bbox": bbox}


def test_repeated_list_entries_cap_recall_only_in_the_paper_protocol():
    truth = ground_truth([("coco", 2)] * 4, [("a", "kite", (0, 0, 20, 20), False, False)])
    once = [found("a", "unknown", (0, 0, 20, 20)), found("a", "cat", (0, 0, 20, 20))]
    for detections in (once, once * 2):
        paper, clean = (
            evaluate(truth, detections, protocol).scores for protocol in ("paper", "clean")
        )
        assert (paper.unknown_recall, paper.a_ose, clean.unknown_recall, clean.a_ose) == (
            50,
            2,
            100,
            1,
        )


def test_unknown_recall_by_class_size_and_budget():
    objects = [
        ("a", "kite", (0, 0, 10, 10)),
        ("a", "cup", (0, 0, 200, 200)),
        ("b", "cup", (0, 0, 50, 50)),
    ]
    truth = ground_truth([("coco", 1)] * 4, [(*row, False, False) for row in objects])
    misses = [found("a", "unknown", (300 + n, 0, 5, 5)) for n in range(9)]
    hits = [
        found("a", "unknown", (0, 0, 10, 10), 0.5),
        found("a", "unknown", (0, 0, 200, 200), 0.4),
    ]
    scores = evaluate(truth, misses + hits, "clean").scores
    assert {k: r.recall for k, r in scores.unknown_by_class.items()} == {"cup": 50, "kite": 100}
    assert [r.recall for r in scores.unknown_by_size.values()] == [100, 0, 100]
    assert (scores.unknown_recall_at_10, scores.unknown_precision) == pytest.approx(
        (100 / 3, 200 / 11)
    )
    assert scores.max_detections == 11


@pytest.fixture
def scored(scenes):
    return lambda detections, **more: owod.evaluate(
        detections, dataset=scenes, split=str(scenes / "split.toml"), task=1, **more
    )


def test_no_detections_give_zeros(scored, tmp_path):
    for nothing in ([], write(tmp_path / "d.json", "[]")):
        s = scored(nothing, coco_ap=True, report=tmp_path / "r.html")
        assert [
            s.map,
            s.unknown_recall,
            s.unknown_ap,
            s.a_ose,
            s.wilderness_impact,
            s.coco_ap,
            s.max_detections,
        ] == [0] * 7


def test_an_empty_file_is_not_taken_for_no_detections(scored, tmp_path):
    with pytest.raises(OwodError, match="not valid JSON"):
        scored(write(tmp_path / "d.json", ""))


def test_true_boxes_score_100_by_category_id_from_any_encoding(scenes, scored, catalog, tmp_path):
    boxes = json.loads((scenes / "annotations/instances_val.json").read_text())["annotations"]
    detections = [
        box | {"score": 1} | ({"label": "Unknown"} if box["category_id"] > 5 else {})
        for box in boxes
    ]
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        file = write(tmp_path / "d[1].json", json.dumps(detections).encode(encoding))
        scores = scored(file, coco_ap=True)
        assert [scores.map, scores.unknown_ap, scores.coco_ap] == pytest.approx([100] * 3)
    printed = json.loads(
        cli("evaluate", "--catalog", catalog, "--task", 1, "--detections", file, "--json").stdout
    )
    assert printed["classes"] == scores.to_dict()["classes"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"image_id": "nope"}, "there is no image 'nope'"),
        ({"image_id": "train-0000"}, "is in the train subset"),
        ({"label": "zebra"}, "'zebra' is not a class"),
        ({"label": "kite"}, "'kite' belongs to a later task"),
        ({"label": None, "category_id": 77}, "category_id 77"),
        ({"score": float("nan")}, "NaN"),
        ({"score": "high"}, "cannot read"),
        ({"bbox": [0, 0, float("nan"), 1]}, "NaN"),
        ({"bbox": [0, 0, 1]}, "not 4 numbers"),
        ({"bbox": [5, 5, -1, 1]}, "negative side"),
    ],
)
def test_a_bad_row_is_named(scored, tmp_path, change, message):
    good = found("val-0000", "cat", [0, 0, 9, 9])
    detections = [good, good | change, good]
    for source in (detections, write(tmp_path / "d.json", detections)):
        with pytest.raises(OwodError, match=f"row 2: .*{message}"):
            scored(source)


def test_coco_o_gives_each_domain_and_their_mean(tmp_path):
    document = {
        "images": [{"id": 1, "file_name": "1.jpg", "width": 50, "height": 50}],
        "annotations": [{"id": 1, "image_id": 1, "category_id": 1, "bbox": [0, 0, 20, 20]}],
        "categories": [{"id": 1, "name": "cat"}],
    }
    for domain in COCO_O_DOMAINS:
        write(tmp_path / "o" / domain / "annotations/instances_val2017.json", document)
    detections = [
        found(f"{domain}/1", "cat", [0, 0, 20, 20]) for domain in ("sketch", "tattoo", "weather")
    ]
    split = write(tmp_path / "s.toml", 'tasks = [["cat"]]')
    domains = owod.evaluate(detections, dataset=tmp_path / "o", split=split, task=1).domains
    assert {name: row["map"] for name, row in domains.items()} == {
        "cartoon": 0, "handmake": 0, "painting": 0, "sketch": 100,
        "tattoo": 100, "weather": 100, "mean": 50,
    }  # fmt: skip


def test_an_open_set_error_is_shown_with_its_unknown_object():
    boxes = [
        ("a", "dog", (0, 0, 10, 10), False, False),
        ("a", "kite", (0, 0, 10, 12), False, False),
    ]
    found = [{"image_id": i, "label": "cat", "score": 0.9, "bbox": (0, 0, 10, 10)} for i in "ab"]
    scored = evaluate(ground_truth([("coco", 1)] * 4, boxes), found, "clean")
    shown = [report._most_confident(scored, on_unknown) for on_unknown in (True, False)]
    texts = [[mark.text for mark in error.marks] for [error] in shown]
    assert texts == [["truth: kite", "cat 0.90"], ["cat 0.90"]]
