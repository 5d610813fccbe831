import pytest

from frostfire_app.state import attachments
from frostfire_engine.errors import UserError
from tests.app.documents import write_pdf

TEXT = "Le café est prêt, et déjà très apprécié à Noël.\nIl coûte 3 € la tasse.\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_text_reads_the_same_however_it_was_saved(tmp_path, encoding, ending):
    (tmp_path / "note").write_bytes(TEXT.replace("\n", ending).encode(encoding))
    assert attachments.read(tmp_path / "note").text == TEXT


def test_a_pdf_gives_its_pages_also_where_only_editing_is_locked(tmp_path):
    assert attachments.read(write_pdf(tmp_path / "a.pdf", "One", "Two", password="")).text == "One\n\nTwo"


@pytest.mark.parametrize(
    ("name", "make", "cause"),
    [
        ("gone.txt", lambda path: None, "cannot be read"),
        ("folder", lambda path: path.mkdir(), "not a file"),
        ("empty.txt", lambda path: path.touch(), "is empty"),
        ("game.exe", lambda path: path.write_bytes(bytes(range(256)) * 40), "text only"),
        ("save.dat", lambda path: path.write_bytes(b"a\0b\1\2" * 40), "text only"),
        ("unmarked.txt", lambda path: path.write_text("Hello there", "utf-16-le"), "save it as UTF-8"),
        ("huge.log", lambda path: path.write_text("word " * 900_000), "more than 1,000,000 characters"),
        ("cut.pdf", lambda path: path.write_bytes(b"%PDF-1.7 and no more"), "not a readable PDF"),
        ("scan.pdf", lambda path: write_pdf(path, ""), "scanned pages"),
        ("locked.pdf", lambda path: write_pdf(path, "One", password="secret"), "needs a password"),
    ],
)
def test_a_file_that_cannot_be_used_is_named_with_the_cause(tmp_path, name, make, cause):
    make(tmp_path / name)
    with pytest.raises(UserError, match=f"{name} .*{cause}"):
        attachments.read(tmp_path / name)
