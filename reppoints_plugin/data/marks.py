"""Marks: what a checkpoint stores to recognise its training images, without pixels or names."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from .copies import photo_name, signatures, thumbnails
from .verify import ImageFacts

# In hexadecimal: a hash of the pixels, a hash of the name, and the thumbnail's signature.
_MARK = re.compile("([0-9a-f]{16})([0-9a-f]{8})([0-9a-f]{16})")
_COPY_BITS = 8  # of the signature's 64, how many a resized or recompressed copy may differ in


def marks_of(paths: Sequence[str], facts: Sequence[ImageFacts | None]) -> str:
    """The marks of the images that can be read, as one text."""
    return join_marks("".join(filter(None, _marks(paths, facts))), "")


def join_marks(first: str, second: str) -> str:
    """The marks of both texts, each once."""
    return "".join(sorted({match[0] for text in (first, second) for match in _MARK.finditer(text)}))


def is_marked(marks: str, paths: Sequence[str], facts: Sequence[ImageFacts | None]) -> np.ndarray:
    """A mask of the images that are in `marks`, or are copies of one that is."""
    digests, looks = set(), defaultdict(list)
    for digest, name, signature in _MARK.findall(marks):
        digests.add(digest)
        looks[name].append(int(signature, 16))

    def is_seen(mark: str) -> bool:
        digest, name, signature = mark[:16], mark[16:24], int(mark[24:], 16)
        near = ((signature ^ other).bit_count() <= _COPY_BITS for other in looks.get(name, ()))
        return digest in digests or (signature != 0 and any(near))  # 0 is a blank image's

    return np.array([bool(mark and is_seen(mark)) for mark in _marks(paths, facts)], dtype=bool)


def _marks(paths: Sequence[str], facts: Sequence[ImageFacts | None]) -> list[str | None]:
    rows = zip(paths, facts, signatures(thumbnails(facts)).tolist(), strict=True)
    return [
        f"{fact.digest[:16]}{_name_hash(path)}{signature:016x}" if fact else None
        for path, fact, signature in rows
    ]


def _name_hash(path: str) -> str:
    return hashlib.sha256(ascii(photo_name(path)).encode()).hexdigest()[:8]
