"""The search for conversations. As elsewhere in the admin, every word must be found, in any place.

No database folds the case of every letter, and a turn's request is stored as JSON in ASCII, where most
letters are escapes. So a word becomes a pattern that lists each way to write each of its characters.
"""

import json
import re
import unicodedata
from collections.abc import Callable
from itertools import groupby
from typing import Any

from django.contrib.auth import get_user_model
from django.db.models import Q

from mekik_django.models import Conversation, Turn

#: Each set holds spellings that match one another, because people and their keyboards use them for the same.
ALIKE = [
    {*"'’‘ʼ`´′"},
    {*'"“”„«»'},
    {*"-‐‑–—"},
    {*" \t\r\n\u00a0\u202f\u3000"},
    {*"iIıİ"},
    {*"σςΣ"},
    {*"еЕёЁ"},
    {"ß", "ẞ", "ss", "Ss", "sS", "SS"},
]
#: Staff see this much of the end of an anonymous customer's id.
SHOWN_ID_LENGTH = 8

_PHRASE_OR_WORD = re.compile(r'(?<!\S)["“„«]([^"“”»]+)["“”»](?!\S)|(\S+)')
_UNIT = re.compile("[sS]{2}|.")
# PostgreSQL's JSON functions refuse a document that holds a NUL, so a pattern finds the `text` key.
# It steps over whole escapes, or `43` would be found in the Cyrillic letter `\u0430`.
_INSIDE_THE_TEXT = r'^\{"text":"(?:[^"\\]|\\u....|\\[^u])*'


def matching(term: str) -> Q:
    """A filter for the conversations that have each word, and each phrase in quotes."""
    found = _PHRASE_OR_WORD.findall(unicodedata.normalize("NFC", term))
    words = {" ".join(phrase.split()) or word.rstrip(",;.!?") or word for phrase, word in found} - {""}
    # A long word rules out the most conversations, so that the others are looked for in few.
    each = [_has(word) for word in sorted(words, key=len, reverse=True)]
    return Q(id=term) | Q(owner_id=term) | Q(*each)


def _has(word: str) -> Q:
    return Q(id=word) | _owned_by(word) | _contains("title", word) | _user_named(word) | _saying(word)


def _owned_by(word: str) -> Q:
    """A filter for owner ids with the word in them. A short word must be the id, or a whole part of it.

    Ids are often random, so a few characters in the middle of one would match by chance.
    """
    if len(word) >= SHOWN_ID_LENGTH:
        return _contains("owner_id", word)
    whole_part = f"(?:^|[^a-zA-Z0-9]){_pattern(word)}(?:$|[^a-zA-Z0-9])"
    return Q(owner_id=word) | Q(owner_kind=Conversation.OwnerKind.VERIFIED, owner_id__regex=whole_part)


def _user_named(word: str) -> Q:
    model: Any = get_user_model()
    names = {model.USERNAME_FIELD, model.get_email_field_name()}
    matches = Q(pk__in=[])
    for field in model._meta.concrete_fields:
        if field.name in names and not field.is_relation:
            matches |= _contains(field.name, word)
    return Q(user__in=model._default_manager.filter(matches).values("pk"))


def _saying(word: str) -> Q:
    said = _contains("request", word, _as_json, after=_INSIDE_THE_TEXT)
    # Not `Exists`: PostgreSQL thinks that so costly that it spends seconds on compiling the query.
    return Q(id__in=Turn.objects.filter(said).values("conversation_id"))


def _contains(field: str, word: str, write: Callable[[str], str] = str, after: str = "") -> Q:
    """A filter for any spelling of the word in the field.

    `write` encodes a text as the column holds it, and `after` is a pattern that must come before the word.
    """
    # The first condition is far cheaper, and rules out most rows.
    plain = Q(**{f"{field}__icontains": write(part)}) if (part := _longest_ascii_part(word)) else Q()
    return plain & Q(**{f"{field}__regex": after + _pattern(word, write)})


def _as_json(text: str) -> str:
    return json.dumps(text)[1:-1]


def _spellings(unit: str) -> set[str]:
    cases = {unit, unit.lower(), unit.upper(), unit.title()}
    cases = cases.union(*(alike for alike in ALIKE if unit in alike))
    # Some systems write an accent as a character of its own.
    return cases | {unicodedata.normalize("NFD", case) for case in cases}


def _pattern(word: str, write: Callable[[str], str] = str) -> str:
    def any_spelling(unit: str) -> str:
        choices = "|".join(re.escape(write(spelling)) for spelling in sorted(_spellings(unit)))
        return f"(?:{choices})+" if unit == " " else f"(?:{choices})"

    return "".join(map(any_spelling, _UNIT.findall(word)))


def _longest_ascii_part(word: str) -> str:
    runs = groupby(_UNIT.findall(word), lambda unit: all(map(str.isascii, _spellings(unit))))
    return max(("".join(units) for is_ascii, units in runs if is_ascii), key=len, default="")
