"""What kind of file an upload is. Its bytes count first, then its name, and last what its client said."""

import mimetypes
import re
from collections.abc import Sequence
from pathlib import PurePosixPath

UNKNOWN = "application/octet-stream"
#: So many bytes are enough for `identify`.
HEAD_BYTES = 1024

#: The types that are told by their first bytes, each with the extensions that fit it.
_KNOWN = {
    "image/png": (rb"\x89PNG\r\n\x1a\n", [".png"]),
    "image/jpeg": (rb"\xff\xd8\xff", [".jpg", ".jpeg", ".jfif"]),
    "image/gif": (rb"GIF8[79]a", [".gif"]),
    "image/webp": (rb"RIFF....WEBP", [".webp"]),
    "application/pdf": (rb"(\xef\xbb\xbf)?\s*%PDF-", [".pdf"]),
}
_MIME_TYPE = re.compile(r"[a-z]{1,20}/[a-z0-9.+_-]{1,200}")


def identify(name: str, declared: str, head: bytes, types: Sequence[str]) -> tuple[str, str] | None:
    """The name and the type to store, or `None` if the file is of none of these `types`."""
    extension = PurePosixPath(name).suffix.lower()
    for type, (start, extensions) in _KNOWN.items():
        if re.match(start, head, re.DOTALL):
            # Staff open a download by its extension, so a program must not pass as a picture.
            fitting = name if extension in extensions else name + extensions[0]
            return (fitting, type) if _is_among(type, types) else None
    by_name = mimetypes.guess_type(f"file{extension}")[0] or ""
    candidates = [by_name]
    # Systems differ in which extensions they know, and in how they spell a type, as with "audio/x-wav".
    family = declared.partition("/")[0]
    is_respelled = family in ("audio", "image", "video") and by_name.startswith(f"{family}/")
    if not extension or (declared in types and (is_respelled or not by_name)):
        candidates.append(declared)
    if by_name in _KNOWN or any(extension in extensions for _, extensions in _KNOWN.values()):
        candidates = []
    plausible = [type for type in candidates if _MIME_TYPE.fullmatch(type) and type not in _KNOWN]
    return next(((name, type) for type in [*plausible, UNKNOWN] if _is_among(type, types)), None)


def _is_among(type: str, types: Sequence[str]) -> bool:
    in_family = f"{type.partition('/')[0]}/*" in types and type != "image/svg+xml"
    return in_family or type in types or "*/*" in types
