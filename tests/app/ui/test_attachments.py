from PySide6.QtCore import QMimeData, QUrl
from PySide6.QtGui import QImage
from PySide6.QtWidgets import QAbstractButton, QFileDialog, QPlainTextEdit

from frostfire_engine.protocol import Generate
from tests.app.documents import write_pdf


def test_files_go_with_their_message_and_stay_in_later_turns(user, tmp_path, monkeypatch):
    code, spare = tmp_path / "dice é.py", tmp_path / "spare.txt"
    code.write_text("print('```')")
    spare.write_text("unwanted")
    paths = [code, write_pdf(tmp_path / "rules.PDF", "Roll twice"), spare]
    monkeypatch.setattr(QFileDialog, "getOpenFileNames", lambda *_: (list(map(str, paths)), ""))
    user.click("Attach files")
    user.click("Remove spare.txt")
    user.wait_until(lambda: "Reading" not in user.sees())
    user.ask("Explain")
    user.ask("More")
    first, _, second = (turn.content for turn in user.requests(Generate)[-1].turns)
    parts = {"File: dice é.py\n````\nprint('```')\n````", "File: rules.PDF\n```\nRoll twice\n```", "Explain"}
    assert (set(first.split("\n\n")), second) == (parts, "More")
    assert not user.all(QAbstractButton, "Remove rules.PDF")


def test_a_dropped_or_pasted_image_gets_a_plain_text_only(user, tmp_path):
    dropped, pasted, edit = QMimeData(), QMimeData(), user.find(QPlainTextEdit, "Message")
    dropped.setUrls([QUrl.fromLocalFile(tmp_path / "cat.PNG")])
    edit.insertFromMimeData(dropped)
    user.wait_for("cat.PNG is an image, and Frostfire reads text only")
    pasted.setImageData(QImage(2, 2, QImage.Format.Format_RGB32))
    edit.insertFromMimeData(pasted)
    user.wait_for("That is an image, and Frostfire reads text only")
    assert not edit.toPlainText() and not user.find(QAbstractButton, "Send").isEnabled()
