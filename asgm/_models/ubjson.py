"""Read Universal Binary JSON, with its typed arrays as NumPy's.

A boosted model parses five times as fast this way as from text, and the packages that exist give
lists of Python numbers.
"""

from typing import Any

import numpy as np

_TYPES = dict(zip(b"iUIlLdD", map(np.dtype, "i1 u1 >i2 >i4 >i8 >f4 >f8".split()), strict=True))
_CONSTANTS = dict(zip(b"TFZ", (True, False, None), strict=True))
_STRING, _ARRAY, _OBJECT, _END_ARRAY, _END_OBJECT, _TYPED, _COUNTED = b"S[{]}$#"


def loads(data: bytes | bytearray) -> Any:
    """Return the document. It must come from a library's own writer, since little is checked."""
    return _value(bytes(data), 0)[0]


def _value(data: bytes, at: int) -> tuple[Any, int]:
    """Return the value that starts at a position, and the position after it."""
    marker = data[at]
    if marker == _ARRAY:
        return _array(data, at + 1)
    if marker == _STRING:
        return _text(data, at + 1)
    if marker == _OBJECT:
        members, at = {}, at + 1
        while data[at] != _END_OBJECT:
            key, at = _text(data, at)
            members[key], at = _value(data, at)
        return members, at + 1
    if marker in _CONSTANTS:
        return _CONSTANTS[marker], at + 1
    if _TYPES[marker].kind != "f":
        return _integer(data, at)
    return np.frombuffer(data, _TYPES[marker], 1, at + 1).item(), at + 1 + _TYPES[marker].itemsize


def _integer(data: bytes, at: int) -> tuple[int, int]:
    kind = _TYPES[data[at]]
    end = at + 1 + kind.itemsize
    return int.from_bytes(data[at + 1 : end], signed=kind.kind == "i"), end


def _text(data: bytes, at: int) -> tuple[str, int]:
    length, at = _integer(data, at)
    return data[at : at + length].decode(errors="replace"), at + length


def _array(data: bytes, at: int) -> tuple[Any, int]:
    if data[at] == _TYPED:
        kind = _TYPES[data[at + 1]]
        length, at = _integer(data, at + 3)
        return np.frombuffer(data, kind, length, at), at + length * kind.itemsize
    count, at = _integer(data, at + 1) if data[at] == _COUNTED else (None, at)
    items: list[Any] = []
    while (data[at] != _END_ARRAY) if count is None else (len(items) < count):
        item, at = _value(data, at)
        items.append(item)
    return items, at + (count is None)
