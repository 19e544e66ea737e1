"""A document comes back from its pieces, and its next version shares most of them."""

import random

import pytest

from mekik_django.stores.cutting import Cutter, join, names_in
from tests.stores.histories import document, padded, prose


class Shelf:
    def __init__(self, scope="a"):
        self.scope, self.pieces = scope, {}

    def store(self, data):
        """Returns the number of bytes that had to be written."""
        cutter = Cutter(self.scope, self.pieces)
        self.manifest = cutter.manifest(data)
        assert not cutter.new.keys() & self.pieces.keys()
        self.pieces = {k: v for k, v in (self.pieces | cutter.new).items() if k.name in cutter.needed}
        assert join(self.manifest, self.fetch) == data
        assert names_in(self.manifest, self.fetch) == cutter.needed == {label.name for label in self.pieces}
        return len(self.manifest) + sum(map(len, cutter.new.values()))

    def fetch(self, names):
        return {label.name: data for label, data in self.pieces.items() if label.name in names}


@pytest.mark.parametrize("size", [0, 1, 8192, 8193, 9300, 16_001, 100_000, 1_000_000])
@pytest.mark.parametrize("unit", [b"\0", b"\xff", b"\n1 ", None])
def test_any_bytes_come_back(size, unit):
    Shelf().store((unit * size)[:size] if unit else random.Random(size).randbytes(size))


def test_a_manifest_stays_small_however_long_its_document_is():
    shelf = Shelf()
    shelf.store(random.Random(0).randbytes(5_000_000))
    assert len(shelf.manifest) < 11_000


@pytest.mark.parametrize("text", [prose, padded])
@pytest.mark.parametrize(
    "change",
    [
        pytest.param(range(1001), id="appended"),
        pytest.param(range(1, 1001), id="slid"),
        pytest.param(range(600, 1000), id="trimmed"),
        pytest.param([*range(500), *range(501, 1000)], id="one removed"),
        pytest.param([*range(500), 5000, *range(501, 1000)], id="one edited"),
        pytest.param([*range(300), 5000, *range(300, 1000)], id="one inserted"),
    ],
)
def test_a_changed_history_shares_nearly_all_of_its_pieces(change, text):
    shelf = Shelf()
    whole = shelf.store(document(range(1000), text).encode())
    assert shelf.store(document(change, text).encode()) < whole / 20


def test_a_history_that_grew_bit_by_bit_still_shares_its_pieces_once_it_is_trimmed():
    shelf = Shelf()
    for length in range(30, 200):
        shelf.store(document(range(length)).encode())
    assert max(shelf.store(document(range(n, n + 200)).encode()) for n in range(50)) < 25_000


def test_a_piece_that_only_opens_like_a_stored_one_is_not_taken_for_it():
    shelf, data = Shelf(), bytearray(random.Random(0).randbytes(30_000))
    shelf.store(bytes(data))
    for piece in list(shelf.pieces.values()):
        data[data.index(piece) + len(piece) - 1] ^= 1
    shelf.store(bytes(data))


def test_two_scopes_share_no_name():
    shelves = Shelf("a"), Shelf("b")
    for shelf in shelves:
        shelf.store(document(range(50)).encode())
    a, b = ({label.name for label in shelf.pieces} for shelf in shelves)
    assert a
    assert not a & b
