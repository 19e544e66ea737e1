"""Reads a skill's folder: its `SKILL.md` and the files beside it, and nothing outside."""

import logging
import posixpath
from collections.abc import Collection, Iterator
from pathlib import Path, PureWindowsPath
from typing import Any

import yaml

logger = logging.getLogger(__name__)


class SkillError(ValueError):
    """A skill is malformed, unknown, or lacks a file. `code` says which, for programs."""

    def __init__(self, message: str, code: str = "invalid_field") -> None:
        super().__init__(message)
        self.code = code


def find_skill_files(root: Path) -> list[Path]:
    """The `SKILL.md` of each direct subfolder. A missing root is logged and has none."""
    if not root.exists():
        logger.warning("The skills folder %s does not exist.", root)
        return []
    if not root.is_dir():
        raise SkillError(
            f"{root}: not a folder; name the folder that holds the skills' folders", "unreadable"
        )
    try:
        folders = [folder for folder in _visible(root) if folder.is_dir()]
        found = [file for folder in folders for file in _visible(folder) if _is_skill_file(file.name)]
        is_one_skill = not found and any(_is_skill_file(file.name) for file in _visible(root))
    except OSError as error:
        raise SkillError(f"{error.filename}: {error.strerror}", "unreadable") from error
    if is_one_skill:
        raise SkillError(f"{root}: this is one skill's folder; name the folder above it", "unreadable")
    return found


def read_skill_file(file: Path) -> dict[str, Any]:
    """The arguments of `Skill` that a `SKILL.md` and its folder give. The caller adds the path to errors."""
    folder = file.parent
    header, instructions = _split(_read(_confined(folder, file.name), "the file"))
    allowed = header.get("allowed-tools", "")
    return {
        "name": header.get("name", ""),
        "description": header.get("description", ""),
        "instructions": instructions,
        "license": header.get("license") or None,
        "compatibility": header.get("compatibility") or None,
        "allowed_tools": allowed.split() if isinstance(allowed, str) else allowed,
        "metadata": header.get("metadata") or {},
        "resources": sorted(path for path in _files(folder, [folder.resolve()]) if not _is_skill_file(path)),
    }


def read_resource(folder: Path, path: str, listed: Collection[str]) -> str:
    """The text of one of the `listed` files. A model may read the messages, so they name no server path."""
    target = _confined(folder, path)
    if posixpath.normpath(path) not in listed:
        raise SkillError(f"the skill has no file {path!r}", "unknown_resource")
    return _read(target, repr(path))


def _split(text: str) -> tuple[dict[str, Any], str]:
    # Not splitlines(), which also breaks at characters that are ordinary text here.
    lines = text.split("\n")
    if lines[0].rstrip() != "---":
        raise SkillError("line 1 must be '---', which opens the frontmatter", "missing_frontmatter")
    end = next((n for n in range(1, len(lines)) if lines[n].rstrip() in ("---", "...")), None)
    if end is None:
        raise SkillError("no '---' line closes the frontmatter", "unterminated_frontmatter")
    try:
        # BaseLoader keeps every scalar a string. The empty first line keeps YAML's line numbers the file's.
        header = yaml.load("\n".join(["", *lines[1:end]]), yaml.BaseLoader) or {}
    except yaml.YAMLError as error:
        cause = " ".join(str(error).split())
        if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
            cause = f"line {error.problem_mark.line + 1}: {error.problem}"
        raise SkillError(
            f"the frontmatter is not YAML ({cause}); quote a value that holds ': ', and indent with spaces",
            "invalid_frontmatter",
        ) from error
    if not isinstance(header, dict):
        raise SkillError("the frontmatter must be 'key: value' lines", "invalid_frontmatter")
    return header, "\n".join(lines[end + 1 :]).strip()


def _read(file: Path, label: str) -> str:
    try:
        return file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise SkillError(f"{label} is not UTF-8 text; save it as UTF-8", "unreadable") from error
    except OSError as error:
        raise SkillError(f"{label} cannot be read: {error.strerror}", "unreadable") from error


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


def _files(folder: Path, above: list[Path], prefix: str = "") -> Iterator[str]:
    """`above` holds the real paths of the folders that led here, the skill's own first."""
    for entry in _visible(folder):
        if not entry.exists() or not (real := entry.resolve()).is_relative_to(above[0]):
            continue
        if real.is_file():
            yield prefix + entry.name
        elif real.is_dir() and real not in above:
            yield from _files(entry, [*above, real], f"{prefix}{entry.name}/")


def _visible(folder: Path) -> list[Path]:
    return sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))


def _is_skill_file(name: str) -> bool:
    # Any letter case, so that a folder reads the same on every file system.
    return name.lower() == "skill.md"
