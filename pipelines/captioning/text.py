"""Restoring the punctuation that BLIP's WordPiece tokenizer surrounds with spaces."""

import pyarrow as pa
import pyarrow.compute as pc

# RE2 patterns and their replacements, applied in order.
_SPACING_RULES = (
    (r" ?' ?(s|t|re|ve|ll|d|m|clock)\b", r"'\1"),  # man ' s, don ' t
    (r"s ' ", "s' "),  # the kids ' room
    (r" ([-/]) ", r"\1"),  # t - shirt, black / white
    (r"(\d) ?([.:,]) (\d)", r"\1\2\3"),  # 10 : 30
    (r" ([.,:;!?%)])", r"\1"),
    (r"([($#]) ", r"\1"),
    (r'" ([^"]*?) "', r'"\1"'),
)


def fix_spacing(captions: pa.Array) -> pa.Array:
    """`a man ' s t - shirt` -> `a man's t-shirt`."""
    for pattern, replacement in _SPACING_RULES:
        captions = pc.replace_substring_regex(captions, pattern, replacement)
    return captions
