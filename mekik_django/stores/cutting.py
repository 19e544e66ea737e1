"""Cuts a large document into pieces, so that its next version can share most of them. It does no I/O.

A document becomes a *manifest*, which holds its first and last few kilobytes and the names of the pieces
between. Both ends are in the manifest because they change nearly every time: a checkpoint begins with its id,
and a history grows at its end. A long list of names is cut in the same way, and so on, which keeps a manifest
small however long its document is.

The bytes themselves decide where a cut falls, and not their distance from the start. So after an insertion or
a deletion, the cuts soon fall where they fell before. Nothing here knows the document's format.

A manifest is a line with the lengths of the ends, then the ends (the document's two first, then those of each
list of names), and then the last list of names. That and `NAME_LENGTH` are a stored format. Where the cuts
fall is not: another rule would only share less with what is stored.
"""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from hashlib import sha256
from itertools import accumulate, pairwise
from typing import NamedTuple
from zlib import crc32

NAME_LENGTH = 32
#: The least and the greatest size of a piece of a document, and of a piece of a list of names.
_DOCUMENT_SIZES, _NAME_SIZES = (1024, 4096), (128, 512)
#: Multiplying by this mixes into each byte the 32 before it: a rolling hash, without a loop in Python.
_WINDOW = 32
_MIXER = int.from_bytes(sha256(b"mekik").digest()) | 1
_candidates = re.compile(rb"\0...", re.DOTALL).findall

#: Gives the bytes of the pieces with these names.
Fetch = Callable[[Collection[str]], Mapping[str, bytes]]


class Label(NamedTuple):
    """What is needed to recognise a piece in a document, without having its bytes."""

    name: str
    #: A checksum of its first bytes.
    opening: int
    size: int


class Cutter:
    """Cuts the documents that may share pieces. `scope` goes into every name, so no others share any."""

    def __init__(self, scope: str, stored: Iterable[Label]) -> None:
        self._scope = sha256(scope.encode())
        self._known = {label.name: label for label in stored}
        self._by_opening = {label.opening: label for label in self._known.values()}
        #: The pieces that the manifests name, and that are not stored yet.
        self.new: dict[Label, bytes] = {}
        #: The names of all pieces that the manifests need.
        self.needed: set[str] = set()

    def manifest(self, document: bytes) -> bytes:
        ends: list[bytes] = []
        rest, (least, most) = document, _DOCUMENT_SIZES
        while len(rest) > 2 * most:
            first = position = _next_cut(rest, 0, least, most)
            names, view = [], memoryview(rest)
            while len(rest) - position > most:
                label = self._piece_at(view, position, least, most)
                names.append(label.name)
                position += label.size
            ends += rest[:first], rest[position:]
            self.needed.update(names)
            rest, (least, most) = "".join(names).encode(), _NAME_SIZES
        return b"".join([b" ".join(b"%d" % len(end) for end in ends), b"\n", *ends, rest])

    def _piece_at(self, data: memoryview, start: int, least: int, most: int) -> Label:
        opening = crc32(data[start : start + least])
        # Recognising a piece costs a fraction of looking for its end.
        label = self._by_opening.get(opening)
        if label and label.name == self._name(data[start : start + label.size]):
            return label
        piece = bytes(data[start : _next_cut(data, start, least, most)])
        label = Label(self._name(piece), opening, len(piece))
        if label.name not in self._known:
            self._known[label.name] = self._by_opening[opening] = label
            self.new[label] = piece
        return label

    def _name(self, piece: bytes | memoryview) -> str:
        hashed = self._scope.copy()
        hashed.update(piece)
        return hashed.hexdigest()[:NAME_LENGTH]


def join(manifest: bytes, fetch: Fetch) -> bytes:
    """The document. It fetches once for each list of names."""
    ends, rest = _parse(manifest)
    for first, last in reversed(ends):
        rest = _expand(first, rest, last, fetch)
    return rest


def names_in(manifest: bytes, fetch: Fetch) -> set[str]:
    """The names of all pieces that a manifest needs. It fetches only those that hold names."""
    ends, rest = _parse(manifest)
    needed = set(_names(rest)) if ends else set()
    for first, last in reversed(ends[1:]):
        rest = _expand(first, rest, last, fetch)
        needed.update(_names(rest))
    return needed


def _next_cut(data: bytes | memoryview, start: int, least: int, most: int) -> int:
    """Where the rolling hash is lowest, among the places that give a piece of an allowed size."""
    begin = start + least - _WINDOW
    stretch = data[begin : start + most]
    product = int.from_bytes(stretch, "little") * _MIXER
    hashes = product.to_bytes(len(stretch) + _WINDOW, "little")[_WINDOW:-_WINDOW]
    found = _candidates(hashes)
    return start + (least + hashes.index(min(found)) if found else most)


def _parse(manifest: bytes) -> tuple[list[tuple[bytes, bytes]], bytes]:
    line, _, body = manifest.partition(b"\n")
    bounds = [0, *accumulate(map(int, line.split()))]
    ends = [body[start:stop] for start, stop in pairwise(bounds)]
    return list(zip(ends[::2], ends[1::2], strict=True)), body[bounds[-1] :]


def _expand(first: bytes, listed: bytes, last: bytes, fetch: Fetch) -> bytes:
    names = _names(listed)
    pieces = fetch(set(names))
    return b"".join([first, *[pieces[name] for name in names], last])


def _names(listed: bytes) -> list[str]:
    text = listed.decode()
    return [text[start : start + NAME_LENGTH] for start in range(0, len(text), NAME_LENGTH)]
