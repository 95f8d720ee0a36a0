"""The format of torch before 1.6, which mmdet's published files have.

torch 2.16 reads only its zip format with `weights_only=True`. So the parts of an old file are put
into a zip, without being unpickled, and that is what torch reads.
"""

import io
import pickletools
import zipfile
from typing import Any, BinaryIO

MAGIC = b"\x80\x02\x8a\nl\xfc\x9cF\xf9"
_BYTES = dict(Double=8, Long=8, Float=4, Int=4, Half=2, BFloat16=2, Short=2, Char=1, Byte=1, Bool=1)


def as_zip(file: BinaryIO) -> io.BytesIO:
    """Repack five pickles and, after them, each storage's length and bytes."""
    _magic, _version, _system = (list(pickletools.genops(file)) for _ in range(3))
    content, kinds = _content(file)
    keys = [value for _, value, _ in pickletools.genops(file) if isinstance(value, str)]
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr("archive/version", "3\n")
        archive.writestr("archive/data.pkl", content)
        for key in keys:
            size = int.from_bytes(file.read(8), "little") * _BYTES[kinds[key]]
            if len(data := file.read(size)) < size:
                raise EOFError(f"storage {key} is cut short")
            archive.writestr(f"archive/data/{key}", data)
    packed.seek(0)
    return packed


def _content(file: BinaryIO) -> tuple[bytes, dict[str, str]]:
    """The saved object's pickle as a zip would hold it, and each storage's kind by its key."""
    start = file.tell()
    memo: dict[Any, Any] = {}
    pushed: list[tuple[Any, Any]] = []  # each instruction's value and position
    kinds, surplus = {}, []
    for code, value, position in pickletools.genops(file):
        if code.name.endswith("PUT"):
            memo[value] = pushed[-1][0]
        elif code.name == "BINPERSID":
            # It follows ('storage', class, key, device, length, None). A zip's has no None.
            (kind, _), (key, _), _device, _length, (_, none), _tuple = pushed[-6:]
            kinds[key] = kind.removeprefix("torch ").removesuffix("Storage")
            surplus.append(none - start)
        else:
            pushed.append((memo[value] if code.name.endswith("GET") else value, position))
    length = file.tell() - start
    file.seek(start)
    content = bytearray(file.read(length))
    for position in reversed(surplus):
        del content[position]
    return bytes(content), kinds
