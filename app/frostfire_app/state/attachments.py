"""Files that go with a message, as text."""

import mimetypes
import re
import stat
from pathlib import Path

from frostfire_app.state.chats import Attachment, ChatMessage
from frostfire_engine.errors import UserError, first_line

MOST_BYTES, MOST_CHARACTERS, MOST_PAGES, MOST_FILES = 32 << 20, 1_000_000, 1000, 16
ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # among more, short texts are misread
PHOTOS = (".webp", ".heic", ".avif")  # which an older table of types lacks


def read(path: Path) -> Attachment:
    """Slow for a PDF, so it is not for the UI thread."""
    kind = mimetypes.guess_type(f"file{path.suffix}")[0] or ""
    if path.suffix.lower() in PHOTOS or (kind.startswith("image/") and "svg" not in kind):
        raise image_refusal(path.name)
    try:
        facts, is_pdf = path.stat(), kind == "application/pdf"
        if not stat.S_ISREG(facts.st_mode):
            raise UserError(f"{path.name} is not a file: attach the files that you mean, one by one.")
        if facts.st_size > (MOST_BYTES if is_pdf else 4 * MOST_CHARACTERS):
            raise _too_long(path, f"{MOST_BYTES >> 20} MiB" if is_pdf else f"{MOST_CHARACTERS:,} characters")
        text = re.sub(r"\r\n?", "\n", _pdf_text(path) if is_pdf else _plain_text(path))
    except OSError as error:
        raise UserError(
            f"{path.name} cannot be read ({error.strerror}): check the file, and attach it again."
        ) from error
    if len(text) > MOST_CHARACTERS:
        raise _too_long(path, f"{MOST_CHARACTERS:,} characters")
    if not text.strip():
        cause = "holds no text, perhaps only scanned pages" if is_pdf else "is empty"
        raise UserError(f"{path.name} {cause}: attach a file with text in it.")
    return Attachment(path.name, text)


def image_refusal(name: str) -> UserError:
    return UserError(f"{name} is an image, and Frostfire reads text only: attach text, code or a PDF.")


def with_attachments(message: ChatMessage) -> str:
    """What the model reads. A file's fence is longer than any inside it."""
    parts = []
    for file in message.details.attachments:
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", file.text))])
        parts.append(f"File: {file.name}\n{fence}\n{file.text.rstrip()}\n{fence}")
    return "\n\n".join(filter(None, [*parts, message.text]))


def _plain_text(path: Path) -> str:
    from charset_normalizer import from_path

    decoded = from_path(path, cp_isolation=ENCODINGS, preemptive_behaviour=False).best()
    if decoded is None or "\0" in str(decoded):  # binary, or UTF-16 with no mark: both can pass for UTF-8
        raise UserError(
            f"{path.name} is not readable as text, and Frostfire reads text only: save it as UTF-8 or as a PDF."
        )
    return str(decoded)


def _pdf_text(path: Path) -> str:
    from pypdf import PdfReader
    from pypdf.errors import FileNotDecryptedError

    text = ""
    try:
        pages = PdfReader(path).pages
        if len(pages) > MOST_PAGES:
            raise _too_long(path, f"{MOST_PAGES:,} pages")
        for page in pages:
            if len(text := f"{text}\n\n{page.extract_text()}") > 2 * MOST_CHARACTERS:
                break
    except (UserError, OSError):
        raise
    except FileNotDecryptedError as error:
        raise UserError(f"{path.name} needs a password: save a copy without one, and attach that.") from error
    except Exception as error:  # a damaged PDF fails in any way that Python can
        raise UserError(f"{path.name} is not a readable PDF ({first_line(error)}): save it again.") from error
    return text.strip()


def _too_long(path: Path, limit: str) -> UserError:
    return UserError(f"{path.name} has more than {limit}: attach the part that matters.")
