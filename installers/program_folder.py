"""The folder that holds one version of Frostfire, and lists every file of it. Any other file in it is the user's.

As a script, `program_folder.py OLD NEW` retires a replaced version.
"""

import sys
from contextlib import suppress
from pathlib import Path

NAME = "frostfire-app"
MANIFEST = "files-1.txt"  # a path a line; a folder's ends in a separator, and comes after what it holds


def write_manifest(folder: Path, separator: str) -> None:
    paths = sorted(folder.rglob("*"), reverse=True)
    lines = [
        separator.join(it.relative_to(folder).parts) + separator * (it.is_dir() and not it.is_symlink()) for it in paths
    ]
    (folder / MANIFEST).write_text("".join(f"{line}\n" for line in lines), "ascii")


def remove_listed(folder: Path) -> None:
    """The list goes last, so that an interrupted removal can be repeated."""
    if (manifest := folder / MANIFEST).exists():
        for line in manifest.read_text("ascii").splitlines():
            if line.endswith(("/", "\\")):
                with suppress(OSError):  # it holds something of the user's
                    (folder / line).rmdir()
            else:
                (folder / line).unlink(missing_ok=True)
        manifest.unlink()
    with suppress(OSError):
        folder.rmdir()


def retire(old: Path, new: Path) -> None:
    """The user's files end up at the paths that they had before the two folders were swapped."""
    remove_listed(old)
    if old.exists():
        _merge(old, new)


def _merge(source: Path, target: Path) -> None:
    if not target.exists():
        source.rename(target)
    elif source.is_dir() and target.is_dir() and not source.is_symlink():
        for entry in list(source.iterdir()):
            _merge(entry, target / entry.name)
        with suppress(OSError):  # a file whose name is now taken stays here
            source.rmdir()


if __name__ == "__main__":
    retire(Path(sys.argv[1]), Path(sys.argv[2]))
