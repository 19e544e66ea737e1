"""Reads a skill's folder: its `SKILL.md` and the files beside it, and nothing outside."""

import codecs
import posixpath
from collections.abc import Callable, Collection, Iterator
from pathlib import Path, PureWindowsPath


class SkillError(ValueError):
    """A skill is malformed, unknown, or lacks a file. `code` says which, for programs."""

    def __init__(self, message: str, code: str = "invalid_field") -> None:
        super().__init__(message)
        self.code = code


def find_skill_files(root: Path, roots: Collection[Path], skip: Callable[[Path, str], None]) -> list[Path]:
    """The `SKILL.md` of each direct subfolder of `root`, which is one of the app's `roots`.

    `skip` is called for each folder in which skills may have been missed.

    Raises `SkillError` if `root` is the wrong kind of thing, which is a mistake in the app's code.
    """
    try:
        entries = _visible(root)
    except NotADirectoryError as error:
        raise SkillError(
            f"{root}: not a folder; name the folder that holds the skills' folders", "unreadable"
        ) from error
    except OSError as error:
        skip(root, f"the folder cannot be read: {error.strerror}")
        return []
    found: list[Path] = []
    for entry in entries:
        try:
            files = [file for file in _visible(entry) if _is_skill_file(file.name)]
            if not files and entry not in roots and any(entry.glob("*/SKILL.md")):
                skip(entry, "its skills are one folder too deep; list this folder in skills= too")
            found += files
        except NotADirectoryError:
            continue
        except OSError as error:
            skip(entry, f"the folder cannot be read: {error.strerror}")
    if not found and any(_is_skill_file(entry.name) for entry in entries):
        raise SkillError(f"{root}: this is one skill's folder; name the folder above it", "unreadable")
    return found


def read_skill_file(file: Path) -> str:
    """The text of a `SKILL.md`. The caller adds the path to errors."""
    return _read(_confined(file.parent, file.name), "the file")


def list_resources(folder: Path, note: Callable[[str], None]) -> list[str]:
    """The paths of a skill's other files. `note` is told of those that cannot be looked at."""
    return sorted(path for path in _files(folder, [folder.resolve()], "", note) if not _is_skill_file(path))


def read_resource(folder: Path, path: str, listed: Collection[str]) -> str:
    """The text of one of the `listed` files. A model may read the messages, so they name no server path."""
    target = _confined(folder, path)
    if posixpath.normpath(path) not in listed:
        raise SkillError(f"the skill has no file {path!r}", "unknown_resource")
    return _read(target, repr(path))


def _read(file: Path, label: str) -> str:
    try:
        # Opening a pipe would wait for ever.
        if not file.is_file():
            raise SkillError(f"{label} is missing, or is not a regular file", "unreadable")
        data = file.read_bytes()
        # Windows PowerShell writes UTF-16.
        is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = data.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        raise SkillError(f"{label} is not UTF-8 text; save it as UTF-8", "unreadable") from error
    except OSError as error:
        raise SkillError(f"{label} cannot be read: {error.strerror}", "unreadable") from error
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _confined(folder: Path, path: str) -> Path:
    # A Windows path has an anchor for "/x", "\x" and "C:x" alike.
    if "\0" not in path and not PureWindowsPath(path).anchor:
        try:
            target = (folder / path).resolve()
        except (OSError, RuntimeError, UnicodeError) as error:  # RuntimeError: a loop of links
            raise SkillError(f"{path!r} leads to no file", "unknown_resource") from error
        if target.is_relative_to(folder.resolve()):
            return target
    raise SkillError(f"{path!r} is outside the skill's folder", "outside_skill")


def _files(folder: Path, above: list[Path], prefix: str, note: Callable[[str], None]) -> Iterator[str]:
    """`above` holds the real paths of the folders that led here, the skill's own first."""
    for entry in _visible(folder):
        path = prefix + entry.name
        try:
            if not entry.exists() or not (real := entry.resolve()).is_relative_to(above[0]):
                continue
            if real.is_file():
                yield path
            elif real.is_dir() and real not in above:
                yield from _files(entry, [*above, real], f"{path}/", note)
        except OSError as error:
            note(f"{path!r} cannot be read, so it was left out: {error.strerror}")


def _visible(folder: Path) -> list[Path]:
    return sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))


def _is_skill_file(name: str) -> bool:
    # Any letter case, so that a folder reads the same on every file system.
    return name.lower() == "skill.md"
