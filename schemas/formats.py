"""Names of input formats. The command line imports this module, so it imports no library."""

from typing import Literal

DatasetFormat = Literal[
    "coco", "voc", "yolo", "cvat", "labelme", "label-studio", "open-images", "webdataset", "photos"
]
FORMAT_DESCRIPTION = "Read only this format's annotation files. By default it is detected."
CategoryNumbering = Literal["dataset", "from-0", "from-1", "coco"]
