"""The values of `images.path`, which are valid UTF-8 and may address a member of a tar file."""

import re

# `os.fsdecode` maps an undecodable byte 0xE9 to the surrogate U+DCE9. It is stored as U+FFFD, "E9".
_SURROGATE = re.compile("[\udc80-\udcff]")
_ESCAPED_BYTE = re.compile("\ufffd([89A-F][0-9A-F])")
_SURROGATE_BASE = 0xDC00
# ARCHIVE.tar@OFFSET+SIZE/NAME: a member is read with one seek and no index.
_MEMBER_PATH = re.compile(r"(.+?\.tar)@(\d+)\+(\d+)/", re.IGNORECASE)


def escape_path(path: str) -> str:
    """Return a filesystem path as text that Arrow and JSON can store."""
    if path.isascii():
        return path
    return _SURROGATE.sub(lambda match: f"\ufffd{ord(match[0]) - _SURROGATE_BASE:X}", path)


def format_member_path(archive_path: str, offset: int, size: int, member_name: str) -> str:
    return escape_path(f"{archive_path}@{offset}+{size}/{member_name}")


def get_file_path(image_path: str) -> str:
    """Return the path of the file that stores the image: its tar file, if it is a member."""
    if "@" in image_path and (member := _MEMBER_PATH.match(image_path)):
        image_path = member[1]
    if "\ufffd" not in image_path:
        return image_path
    return _ESCAPED_BYTE.sub(lambda match: chr(_SURROGATE_BASE + int(match[1], 16)), image_path)


def get_member_range(image_path: str) -> tuple[int, int] | None:
    """Return the image's offset and size in its tar file, or None if it is not a member."""
    member = _MEMBER_PATH.match(image_path)
    return (int(member[2]), int(member[3])) if member else None
