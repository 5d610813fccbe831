import io
import random
import struct

import gguf
import numpy as np
import pytest

from frostfire_engine.checkpoints.gguf.header import is_gguf, part_names, parts, read_header
from frostfire_engine.errors import UserError
from tests.engine.checkpoints.gguf.files import Type, write

METADATA = {"llama.block_count": 2, "words": ["é", "", "龘 x"], "scores": [0.5, -1.0], "flag": True}
TENSORS = {"norm": np.ones(64, np.float32), "matrix": np.ones((3, 64), np.float32)}
START = b"GGUF" + struct.pack("<I", 3)


class Trickle:
    """Like a network stream: it cannot seek, and gives less than is asked for."""

    def __init__(self, content):
        self._file = io.BytesIO(content)

    def read(self, size):
        return self._file.read(min(size, 7))


@pytest.fixture
def path(tmp_path):
    return write(tmp_path / "sha256-0a1b", "llama", METADATA, TENSORS, lambda _: Type.Q8_0)


def test_the_header_alone_says_what_the_gguf_package_finds_in_the_whole_file(path):
    whole = gguf.GGUFReader(path)
    header = read_header(Trickle(path.read_bytes()[: whole.data_offset]))
    assert header.metadata == METADATA | {"general.architecture": "llama"} and header.is_model
    found = {name: (it.shape[::-1], it.type, header.length + it.offset, it.size) for name, it in header.tensors.items()}
    assert found == {it.name: (tuple(it.shape), it.tensor_type, it.data_offset, it.n_bytes) for it in whole.tensors}
    assert 0 <= path.stat().st_size - header.file_size < 32


def test_a_file_is_known_by_its_content(path, tmp_path):
    (tmp_path / "page.gguf").write_text("<html>")
    assert [is_gguf(it) for it in (path, tmp_path / "page.gguf", tmp_path, tmp_path / "none")] == [True] + [False] * 3


@pytest.mark.parametrize(("architecture", "kind"), [("clip", "model"), ("clip", "mmproj"), ("llama", "adapter")])
def test_projectors_and_adapters_are_not_models(tmp_path, architecture, kind):
    with write(tmp_path / "x.gguf", architecture, {"general.type": kind}, TENSORS).open("rb") as file:
        assert not read_header(file).is_model


def test_any_part_leads_to_all_and_a_missing_one_is_named(tmp_path):
    paths = [tmp_path / name for name in part_names("x-Q8_0-00002-of-00003.gguf")]
    for path in paths:
        path.touch()
    assert [path.name[7:12] for path in parts(paths[2])] == ["00001", "00002", "00003"]
    paths[1].unlink()
    with pytest.raises(UserError, match=r"x-Q8_0-00002-of-00003\.gguf is missing"):
        parts(paths[0])


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "cut off"),
        (b"<html>", "not a GGUF"),
        (b"GGUF" + struct.pack(">I", 3), "version"),
        (START + struct.pack("<QQ", 1 << 60, 0), "damaged"),
        (START + struct.pack("<QQQ", 0, 1, 1 << 60), "damaged"),
        (START + struct.pack("<QQQIIQ", 0, 1, 0, 9, 8, 1 << 40), "damaged"),
        (START + struct.pack("<QQQIIQ", 0, 1, 0, 9, 9, 1), "damaged"),
        (START + struct.pack("<QQQI", 1, 0, 0, 1 << 30), "damaged"),
        (START + struct.pack("<QQQIQIQ", 1, 0, 0, 1, 32, 999, 0), "unknown type"),
        (START + struct.pack("<QQQIQIQ", 1, 0, 0, 1, 33, Type.Q8_0, 0), "damaged"),
    ],
)
def test_absurd_headers_are_refused(content, words):
    with pytest.raises(UserError, match=words):
        read_header(io.BytesIO(content))


def test_a_header_cut_anywhere_says_so(path):
    content = path.read_bytes()
    for length in random.Random(0).sample(range(gguf.GGUFReader(path).data_offset - 32), 50):
        with pytest.raises(UserError, match="cut off"):
            read_header(io.BytesIO(content[:length]))
