"""A directory of images without boxes, such as Hugging Face's imagefolder or Flickr."""

from data_catalog.readers.dataset import Dataset, ImageEntry, Skipped, caption
from data_catalog.readers.folder import photo_ids, strip_photo_suffix
from data_catalog.readers.source import DatasetSource
from data_catalog.readers.subsets import get_directory_subset
from data_catalog.readers.unread import is_box_text, make_unread_error
from schemas.text_files import read_lines


def read_plain_images(source: DatasetSource) -> Dataset:
    """A text file beside an image holds its captions, one on each line."""
    dataset, folder = Dataset("photos"), source.folder
    sidecars, captioned = folder.by_stem(".txt"), {}
    for name, image_id in photo_ids(folder.photos).items():
        subset = source.require_subset(get_directory_subset(name), name)
        dataset.images[image_id] = ImageEntry(image_id, subset, "photos", folder.path(name), name)
        if sidecar := sidecars.get(name) or sidecars.get(strip_photo_suffix(name)):
            captioned[image_id] = sidecar
    texts = folder.map(read_lines, map(folder.locate, captioned.values()))
    for (image_id, name), lines in zip(captioned.items(), texts, strict=True):
        source.read_files.add(name)
        if not is_box_text(lines):
            dataset.captions += [caption(image_id, line, folder.path(name)) for line in lines]
        elif source.options.format:
            dataset.skipped.append(Skipped("file", name, "boxes, and --format is photos"))
        else:
            raise make_unread_error(source, [name], "photos")
    return dataset
