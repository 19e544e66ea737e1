"""Skills (PROTOCOL.md §12): what one is, where an app's come from, and the catalog that clients are sent."""

import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from mekik_django.catalogs.skill_files import (
    SkillError,
    find_skill_files,
    list_resources,
    read_resource,
    read_skill_file,
)
from mekik_django.catalogs.skill_text import MAX_NAME, is_name, skill_fields
from mekik_django.protocol.catalogs import skill_entries

logger = logging.getLogger(__name__)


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
    metadata: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not is_name(self.name):
            raise SkillError(
                f"a skill's name is 1 to {MAX_NAME} of a-z, 0-9 and single inner hyphens, not {self.name!r}",
                "invalid_name",
            )
        if not (isinstance(self.description, str) and self.description.strip()):
            raise SkillError(f"skill {self.name!r} needs a description", "invalid_description")
        object.__setattr__(self, "description", self.description.strip())
        self._require("instructions", isinstance(self.instructions, str), "text")
        for key in ("license", "compatibility"):
            self._require(key, isinstance(getattr(self, key), str | None), "text")
        for key in ("tags", "resources", "allowed_tools", "tools"):
            items = getattr(self, key)
            self._require(key, isinstance(items, list | tuple), "a list")
            self._require(key, key == "tools" or _all_text(items), "a list of strings")
            object.__setattr__(self, key, tuple(items))
        has_text_keys = isinstance(self.metadata, Mapping) and _all_text(self.metadata)
        self._require("metadata", has_text_keys, "a mapping with strings as keys")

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


@dataclass(frozen=True)
class SkillProblem:
    """Something wrong in a skills folder. Unless it was skipped, the skill is served all the same."""

    path: Path
    cause: str
    skipped: bool

    def __str__(self) -> str:
        return f"{self.path} was {'skipped:' if self.skipped else 'loaded, but'} {self.cause}."


class _Folders(_Listed):
    """The skills in some folders, read at start-up.

    A bad `SKILL.md` is skipped, and the others are served. If two roots have a skill of the same name, the
    later root's is used.
    """

    def __init__(self, folders: Iterable[Folder]) -> None:
        self.problems: list[SkillProblem] = []
        roots = [Path(folder).absolute() for folder in folders]
        found: dict[str, tuple[Skill, Path]] = {}
        for root in roots:
            found |= self._read_all(find_skill_files(root, roots, self._skip))
        super().__init__(skill for skill, _ in found.values())
        self._folders = {name: file.parent for name, (_, file) in found.items()}
        for problem in self.problems:
            logger.warning("Skills: %s", problem)

    def read_resource(self, name: str, path: str) -> str:
        if name not in self._skills:
            raise SkillError(f"unknown skill {name!r}", "unknown_skill")
        return read_resource(self._folders[name], path, self._skills[name].resources)

    def _read_all(self, files: Iterable[Path]) -> dict[str, tuple[Skill, Path]]:
        """The skills of one root, each with its file."""
        read: list[tuple[Skill, Path, list[str]]] = []
        for file in files:
            notes: list[str] = []
            try:
                fields = skill_fields(read_skill_file(file), file.parent.name, notes.append)
                read.append(
                    (Skill(**fields, resources=list_resources(file.parent, notes.append)), file, notes)
                )
            except (SkillError, OSError) as error:
                self._skip(file, str(error))
        # A name goes to the folder of that name, so that a copy such as "refunds-old" cannot take it.
        read.sort(key=lambda each: each[0].name != each[1].parent.name)
        found: dict[str, tuple[Skill, Path]] = {}
        for skill, file, notes in read:
            if skill.name in found:
                self._skip(file, f"the name {skill.name!r} is taken by {found[skill.name][1]}")
            else:
                found[skill.name] = skill, file
                self.problems += [SkillProblem(file, note, skipped=False) for note in notes]
        return found

    def _skip(self, path: Path, cause: str) -> None:
        self.problems.append(SkillProblem(path, cause, skipped=True))


def skill_problems(source: SkillSource | None) -> Sequence[SkillProblem]:
    """What was wrong in the source's folders, if it has any, when they were read."""
    return source.problems if isinstance(source, _Folders) else ()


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
    """The app's `skills` option as a source. Raises `SkillError` if the option itself is wrong."""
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
