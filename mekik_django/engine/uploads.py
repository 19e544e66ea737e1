"""What an app lets its customers attach."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

_TYPE = re.compile(r"\*/\*|[a-z]+/(\*|[a-z0-9][a-z0-9.+_-]*)")


@dataclass(frozen=True, kw_only=True)
class Uploads:
    #: Such as "application/pdf", "image/*" or "*/*". "image/*" leaves out SVG, which can hold a script.
    types: Sequence[str] = ("image/*", "application/pdf")
    #: The largest size of one file.
    max_bytes: int = 10_000_000
    #: The most files in one message.
    max_files: int = 5

    def __post_init__(self) -> None:
        types = tuple(str(each).strip().lower() for each in self.types)
        if not (types and all(map(_TYPE.fullmatch, types))):
            raise ValueError(f"types takes a list such as ['image/*', 'application/pdf'], not {self.types!r}")
        object.__setattr__(self, "types", types)
        for name in "max_bytes", "max_files":
            if type(limit := getattr(self, name)) is not int or limit < 1:
                raise ValueError(f"{name} must be a whole number above zero, not {limit!r}")
