"""Skills (PROTOCOL.md §12): what one is, where an app's come from, and the catalog that clients are sent."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any, Protocol, TypeGuard, runtime_checkable

from mekik_django.catalogs.skill_files import SkillError, find_skill_files, read_resource, read_skill_file
from mekik_django.protocol.catalogs import skill_entries

MAX_NAME = 64
MAX_DESCRIPTION = 1024


def is_name(value: object) -> TypeGuard[str]:
    if not isinstance(value, str) or len(value) > MAX_NAME:
        return False
    return re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", value) is not None


def is_description(value: object) -> TypeGuard[str]:
    if not isinstance(value, str):
        return False
    # Clients count in UTF-16 units.
    return 0 < len(value.strip().encode("utf-16-le", "surrogatepass")) // 2 <= MAX_DESCRIPTION


@dataclass(frozen=True)
class Skill:
    """Instructions that a model loads when they fit the task. Raises `SkillError` if malformed."""

    name: str
    description: str
    instructions: str = ""
    _: KW_ONLY
    tags: Sequence[str] = ()
    #: Offered by the agent loop once the skill is loaded. They never reach a client.
    tools: Sequence[Any] = ()
    #: The paths that the source's `read_resource` serves.
    resources: Sequence[str] = ()
    license: str | None = None
    compatibility: str | None = None
    #: Advice to the reader; nothing enforces it.
    allowed_tools: Sequence[str] = ()
    metadata: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not is_name(self.name):
            raise SkillError(
                f"a skill's name is 1 to {MAX_NAME} of a-z, 0-9 and single inner hyphens, not {self.name!r}",
                "invalid_name",
            )
        if not is_description(self.description):
            raise SkillError(
                f"skill {self.name!r} needs a description of 1 to {MAX_DESCRIPTION} characters",
                "invalid_description",
            )
        object.__setattr__(self, "description", self.description.strip())
        self._require("instructions", isinstance(self.instructions, str), "text")
        for key in ("license", "compatibility"):
            self._require(key, isinstance(getattr(self, key), str | None), "text")
        for key in ("tags", "resources", "allowed_tools", "tools"):
            items = getattr(self, key)
            self._require(key, isinstance(items, list | tuple), "a list")
            self._require(key, key == "tools" or _all_text(items), "a list of strings")
            object.__setattr__(self, key, tuple(items))
        is_text_map = isinstance(self.metadata, Mapping) and _all_text(
            [*self.metadata, *self.metadata.values()]
        )
        self._require("metadata", is_text_map, "a mapping of strings to strings")

    def _require(self, key: str, holds: bool, expected: str) -> None:
        if not holds:
            raise SkillError(f"skill {self.name!r}: {key} must be {expected}, not {getattr(self, key)!r}")


def _all_text(items: Iterable[object]) -> bool:
    return all(isinstance(item, str) for item in items)


@runtime_checkable
class SkillSource(Protocol):
    """Where an app's skills come from. One that has files adds `read_resource(name, path) -> str`."""

    def list(self) -> Iterable[Skill]:
        """Every skill. Only names, descriptions and tags are read from these."""

    def get(self, name: str) -> Skill | None:
        """The whole skill, or `None` if there is none of that name."""


Folder = str | os.PathLike[str]
SkillsOption = SkillSource | Folder | Iterable[Folder] | Iterable[Skill | Mapping[str, Any]] | None


class _Listed:
    def __init__(self, skills: Iterable[Skill]) -> None:
        self._skills: dict[str, Skill] = {}
        for skill in skills:
            if skill.name in self._skills:
                raise SkillError(f"two skills are named {skill.name!r}; rename one", "duplicate_name")
            self._skills[skill.name] = skill

    def list(self) -> Iterable[Skill]:
        return tuple(self._skills.values())

    def get(self, name: str) -> Skill | None:
        return self._skills.get(name)


class _Folders(_Listed):
    """Reads every `SKILL.md` at once, so that a bad one fails at start-up. A later root wins a name."""

    def __init__(self, roots: Iterable[Folder]) -> None:
        files = [file for root in roots for file in find_skill_files(Path(root).absolute())]
        super().__init__({skill.name: skill for skill in map(_from_file, files)}.values())
        self._folders = {file.parent.name: file.parent for file in files}

    def read_resource(self, name: str, path: str) -> str:
        if name not in self._skills:
            raise SkillError(f"unknown skill {name!r}", "unknown_skill")
        return read_resource(self._folders[name], path, self._skills[name].resources)


def _from_file(file: Path) -> Skill:
    try:
        skill = Skill(**read_skill_file(file))
    except SkillError as error:
        raise SkillError(f"{file}: {error}", error.code) from error
    except OSError as error:
        raise SkillError(f"{error.filename}: {error.strerror}", "unreadable") from error
    if skill.name != file.parent.name:
        raise SkillError(
            f"{file}: the skill is named {skill.name!r} but its folder {file.parent.name!r}; make them equal",
            "name_mismatch",
        )
    return skill


def as_skill(value: object) -> Skill:
    """A `Skill`, or a mapping of its fields, as a `Skill`."""
    if isinstance(value, Skill):
        return value
    if not isinstance(value, Mapping):
        raise SkillError(f"expected a Skill or a dict of its fields, not {value!r}")
    try:
        return Skill(**value)
    except TypeError as error:
        raise SkillError(f"skill {value.get('name')!r}: {error}") from error


def skill_source(option: SkillsOption) -> SkillSource | None:
    """The app's `skills` option as a source. Raises `SkillError` with the path and the cause."""
    if option is None or isinstance(option, SkillSource):
        return option
    if isinstance(option, str | os.PathLike):
        return _Folders([option])
    if isinstance(option, Mapping) or not isinstance(option, Iterable):
        raise SkillError(
            f"skills must be a folder, a list of folders or of skills, or a source, not {option!r}"
        )
    items = list(option)
    folders = [item for item in items if isinstance(item, str | os.PathLike)]
    if not folders:
        return _Listed(map(as_skill, items))
    if len(folders) < len(items):
        raise SkillError("skills must list either folders or skills, not both")
    return _Folders(folders)


def skill_catalog(source: SkillSource | None) -> list[dict[str, Any]]:
    """The summaries for the `skills` frame, by name. It calls the source, which may query."""
    listed = () if source is None else map(as_skill, source.list())
    entries = skill_entries(
        [{"name": s.name, "description": s.description, "tags": [*s.tags]} for s in listed]
    )
    return [{**entry, "source": "server"} for entry in entries]
