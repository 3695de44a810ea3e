"""Captions that an auditor should look at."""

import re

# One word three times in a row, or a phrase of up to six words three times.
_LOOP = re.compile(r"(?<!\S)((?:\S+ ){1,6}?)\1\1")


def caption_flag(caption: str) -> str | None:
    words = re.findall(r"\w+", caption.lower())
    if not words:
        return "empty"
    return (
        "looping"
        if len(set(words)) + 2 <= len(words) and _LOOP.search(" ".join(words) + " ")
        else None
    )
