"""The open-world benchmarks' own choice of images for each task."""

import re
from collections import Counter, defaultdict

from data_catalog.readers.dataset import Dataset, TaskImage
from data_catalog.readers.image_finder import ImageFinder
from data_catalog.readers.image_lists import listed_images, set_subsets, text_files
from schemas.errors import DatasetError
from schemas.locations import Location
from schemas.splits import Split

# As PROB names them: owod_t2_train.txt, owdetr_t3_ft.txt.
_TASK_LIST = re.compile(r"(?:^|_)t(\d+)_(train|ft)$", re.IGNORECASE)
_ROLES = {"train": "train", "ft": "replay"}


def apply_task_lists(data: Dataset, folder: Location, split: Split) -> bool:
    """False if the folder has no per-task list. Otherwise they decide every image's subset."""
    texts = text_files(folder)
    lists: dict[tuple[int, str], Location] = {}
    for path in texts:
        if named := _TASK_LIST.search(path.stem):
            key = (int(named[1]), _ROLES[named[2].lower()])
            if lists.setdefault(key, path) != path:
                raise DatasetError(f"{lists[key]} and {path} list the same task. Keep one.")
    if not lists:
        return False
    tests = [path for path in texts if "test" in path.stem.lower().split("_")]
    if len(tests) != 1:
        raise DatasetError(
            f"{folder} has {len(tests)} test lists beside its task lists. Keep one, as test.txt."
        )
    find, training = ImageFinder(data.images.values()), set[str]()
    for (task, role), path in lists.items():
        split.known(task)
        ids = listed_images(find, path)
        data.task_images += [TaskImage(image_id, task, role) for image_id in sorted(ids)]
        training |= ids.keys()
    set_subsets(
        data.images.values(),
        {"train": Counter(training), "test": listed_images(find, tests[0])},
        {"test": tests[0]},
    )
    return True


def derive_m_owodb(data: Dataset, split: Split) -> None:
    """Over VOC and COCO together, the benchmark's lists follow from the data.

    Task 1 trains on VOC, and the others on COCO. The test set is VOC's, then for each later task
    the COCO val images that hold one of its classes, repeats and all.
    """
    if split.name != "m-owodb" or {image.layout for image in data.images.values()} != {
        "voc",
        "coco",
    }:
        return
    task_of = {entry.label: entry.task for entry in split.classes}
    tasks = defaultdict[str, set[int]](set)
    for box in data.boxes:
        tasks[box.image_id].add(task_of.get(box.label, 1))
    for image in sorted(data.images.values(), key=lambda image: image.image_id):
        later = sorted(tasks[image.image_id] - {1})
        if image.layout == "voc" and image.subset in ("train", "val"):
            image.subset = "train"
            data.task_images.append(TaskImage(image.image_id, 1, "train"))
        elif image.layout == "coco" and (not later or image.subset == "test"):
            image.subset = "unlisted"
        elif image.layout == "coco" and image.subset == "val":
            image.subset, image.repeats = "test", len(later)
