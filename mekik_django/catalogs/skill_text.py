"""Parses the text of a `SKILL.md` into a skill's fields.

Skills are written for many programs, and each forgives different things. So, as the Agent Skills guide for
clients advises, whatever can be understood is accepted. `note` is told what had to be forgiven.
"""

import re
import unicodedata
from collections.abc import Callable
from typing import Any, TypeGuard

import yaml

from mekik_django.catalogs.skill_files import SkillError

MAX_NAME = 64
MAX_DESCRIPTION = 1024

Note = Callable[[str], None]


def is_name(value: object) -> TypeGuard[str]:
    if not isinstance(value, str) or len(value) > MAX_NAME:
        return False
    return re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", value) is not None


def is_description(value: object) -> TypeGuard[str]:
    if not isinstance(value, str):
        return False
    # Clients count in UTF-16 units.
    return 0 < len(value.strip().encode("utf-16-le", "surrogatepass")) // 2 <= MAX_DESCRIPTION


def skill_fields(text: str, folder: str, note: Note) -> dict[str, Any]:
    """The arguments of `Skill`, but for `resources`. Raises `SkillError` if there is no frontmatter."""
    lines, instructions = _split(text)
    header = _header(lines, note)
    for key in ("name", "description", "license", "compatibility"):
        if not isinstance(header.get(key, ""), str):
            note(f"{key} is not text in YAML, so it was read as it is written; put it in quotes")
            header[key] = _as_written(_entries(lines).get(key, ""))
    # PyYAML leaves an escaped emoji as two surrogates, which no request to a model could encode.
    description = header.get("description", "").encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if description.strip() and not is_description(description):
        note(f"the description is over {MAX_DESCRIPTION} characters, and all of it goes into the prompt")
    metadata = header.get("metadata") or {}
    if not isinstance(metadata, dict):
        note("metadata is not a mapping, so it was left out")
        metadata = {}
    return {
        "name": _name(header.get("name", ""), folder, note),
        "description": description,
        "instructions": instructions,
        "license": header.get("license") or None,
        "compatibility": header.get("compatibility") or None,
        "allowed_tools": _allowed_tools(header.get("allowed-tools", ""), note),
        "metadata": metadata,
    }


def _split(text: str) -> tuple[list[str], str]:
    """The frontmatter's lines, and the instructions.

    The lines are padded with empty ones in front, so that a YAML error names the line of the file.
    """
    # Not splitlines(), which also breaks at characters that are ordinary text here.
    lines = text.split("\n")
    start = next((n for n, line in enumerate(lines) if line.strip()), 0)
    if lines[start].rstrip() != "---":
        raise SkillError(
            f"line {start + 1} must be '---', which opens the frontmatter", "missing_frontmatter"
        )
    end = next((n for n in range(start + 1, len(lines)) if lines[n].rstrip() in ("---", "...")), None)
    if end is None:
        raise SkillError("no '---' line closes the frontmatter", "unterminated_frontmatter")
    return [""] * (start + 1) + lines[start + 1 : end], "\n".join(lines[end + 1 :]).strip()


def _header(lines: list[str], note: Note) -> dict[str, Any]:
    try:
        return _mapping("\n".join(lines))
    except SkillError:
        if not (entries := _entries(lines)):
            raise
    # The whole is not YAML, so each key is parsed alone. An unquoted colon in one value then does not spoil
    # the others.
    header: dict[str, Any] = {}
    for key, value in entries.items():
        try:
            header |= _mapping(f"{key}:{value}")
        except SkillError:
            note(f"the value of {key} is not YAML, so it was read as it is written; put it in quotes")
            header[key] = _as_written(value)
    return header


def _mapping(text: str) -> dict[str, Any]:
    try:
        # BaseLoader keeps every scalar a string.
        header = yaml.load(text, yaml.BaseLoader) or {}
    # PyYAML lets the last three through, for an escape that is no character and for deep nesting.
    except (yaml.YAMLError, ValueError, OverflowError, RecursionError) as error:
        cause = " ".join(str(error).split())
        if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
            cause = f"line {error.problem_mark.line + 1}: {error.problem}"
        raise SkillError(f"the frontmatter is not YAML ({cause})", "invalid_frontmatter") from error
    if not isinstance(header, dict):
        raise SkillError("the frontmatter must be 'key: value' lines", "invalid_frontmatter")
    return header


def _entries(lines: list[str]) -> dict[str, str]:
    """The unparsed text after each unindented `key:`, or nothing at all if some line belongs to no key.

    If the author forgot the closing `---`, such a line is one of the instructions, and must not be dropped in
    silence.
    """
    entries: dict[str, str] = {}
    key = None
    for line in lines:
        if not line.strip() or line.startswith("#"):
            continue
        if match := re.fullmatch(r"([\w-]+):(.*)", line):
            key = match[1]
            entries[key] = match[2]
        elif key and _continues(entries[key], line):
            entries[key] += f"\n{line}"
        else:
            return {}
    return entries


def _continues(value: str, line: str) -> bool:
    # A list needs no indent if it starts on the line below its key. Nor does a closing bracket.
    starts_below = not value.partition("\n")[0].strip()
    return line[0] in " \t]}" or (starts_below and line.startswith("- "))


def _as_written(value: str) -> str:
    return " ".join(value.split())


def _name(written: str, folder: str, note: Note) -> str:
    """The written name if clients accept it, or else the nearest one that they do."""
    name = next(filter(is_name, (written, folder, _slug(written), _slug(folder))), written)
    if name != written:
        fault = f"{written!r} is not up to {MAX_NAME} of a-z, 0-9 and single inner hyphens"
        note(f"the name {fault if written else 'is missing'}, so the skill is called {name!r}")
    elif name != folder:
        note(f"the skill is called {name!r}, but its folder {folder!r}; make them equal")
    return name


def _slug(text: str) -> str:
    plain = "".join(c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
    return "-".join(re.findall(r"[a-z0-9]+", plain.lower()))[:MAX_NAME].rstrip("-")


def _allowed_tools(value: object, note: Note) -> list[str]:
    if isinstance(value, str):
        # Spaces or commas come between the names, and also inside one such as "Bash(git add:*)".
        return re.findall(r"(?:\([^()]*\)|[^\s,])+", value)
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return value
    note("allowed-tools is not a list of names, so it was left out")
    return []
