"""System checks. Their ids are stable, and docs/reference.md lists them. None touches a database."""

from collections.abc import Iterator, Mapping, Sequence
from difflib import get_close_matches
from math import isfinite
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

from channels.auth import AuthMiddleware
from django.conf import settings
from django.contrib.auth import get_user_model
from django.core.checks import CheckMessage, Error, Tags, Warning, register
from django.db import connections, router
from django.utils.module_loading import import_string

from mekik_django.app import MekikApp, differ, service_of
from mekik_django.auth import require_login
from mekik_django.catalogs.skills import skill_problems
from mekik_django.conf import KEYS
from mekik_django.engine.settings import Settings
from mekik_django.routes import Place, asgi_places, url_places
from mekik_django.stores.sql import NOW
from mekik_django.uploads.checks import check_uploads

TAG = "mekik"
ABOVE_ZERO = {"LEASE_SECONDS", "POLL_SECONDS", "QUERY_SECONDS", "RECHECK_SECONDS", "MAX_TURN_SECONDS"}
ABOVE_ZERO |= {"THREADS", "TURNS_PER_CALLER", "TURNS_PER_PROCESS"}
_TYPE_NAMES = {
    bool: "True or False",
    int: "a whole number",
    float: "a number",
    str: "a string",
    Sequence: "a list of strings",
    NoneType: "None",
}


@register(TAG)
def check_settings(**kwargs: Any) -> list[CheckMessage]:
    given = getattr(settings, "MEKIK", {})
    if not isinstance(given, Mapping):
        hint = 'Write MEKIK = {"LEASE_SECONDS": 15}, or leave the setting out.'
        return [Error(f"MEKIK must be a dict, not {type(given).__name__}.", hint, id="mekik.E001")]
    problems = [problem for key, value in given.items() for problem in _check_key(key, value)]
    return [*(problems or [*_check_aliases(given), *_check_functions(given)]), *_check_loose_settings()]


def _check_key(key: Any, value: Any) -> Iterator[CheckMessage]:
    if key not in KEYS:
        near = get_close_matches(str(key).upper(), KEYS, n=1)
        hint = f"Did you mean {near[0]!r}?" if near else f"The keys are {', '.join(KEYS)}."
        yield Error(f"MEKIK has no key {key!r}.", hint, id="mekik.E002")
        return
    annotation = get_type_hints(Settings)[key.lower()]
    options = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else [annotation]
    types = [get_origin(option) or option for option in options]
    if not any(_is_a(value, each) for each in types):
        wanted = " or ".join(_TYPE_NAMES.get(each, f"a {each.__name__}") for each in types)
    elif type(value) in (int, float) and not (isfinite(value) and value >= 0):
        wanted = "finite, and not negative"
    elif key in ABOVE_ZERO and value == 0:
        wanted = "above zero"
    else:
        return
    hint = f"Leave it out for the default, {getattr(Settings(), key.lower())!r}."
    yield Error(f"MEKIK[{key!r}] must be {wanted}, but is {value!r}.", hint, id="mekik.E003")


def _is_a(value: Any, wanted: type) -> bool:
    if isinstance(value, bool):
        return wanted is bool
    if wanted is Sequence:
        return isinstance(value, list | tuple) and all(isinstance(each, str) for each in value)
    return isinstance(value, int | float if wanted is float else wanted)


def _check_aliases(given: Mapping[str, Any]) -> Iterator[CheckMessage]:
    alias = given.get("DATABASE", "default")
    if alias not in connections:
        hint = f"DATABASES has {', '.join(map(repr, connections))}."
        yield Error(f"MEKIK['DATABASE'] names no database: {alias!r}.", hint, id="mekik.E004")
    elif (vendor := connections[alias].vendor) not in NOW:
        hint = "Point MEKIK['DATABASE'] at PostgreSQL, MariaDB or SQLite."
        yield Warning(f"The database {alias!r} ({vendor}) cannot hold conversations.", hint, id="mekik.W001")
    elif not router.allow_migrate(alias, "mekik_django", model_name="conversation"):
        hint = "Set MEKIK['DATABASE'] to the alias that DATABASE_ROUTERS gives mekik_django."
        yield Error(f"A router keeps mekik_django's tables out of {alias!r}.", hint, id="mekik.E005")
    elif not _holds_users(alias):
        message = f"The users are not in {alias!r}, so a login cannot own a conversation or decide a pause."
        hint = "Conversations have foreign keys to the user. Route both to one database."
        yield Warning(message, hint, id="mekik.W005")
    layer = given.get("CHANNEL_LAYER")
    if layer not in (None, "default", *getattr(settings, "CHANNEL_LAYERS", {})):
        hint = "Add it to CHANNEL_LAYERS, or set the key to None to do without."
        yield Error(f"MEKIK['CHANNEL_LAYER'] names no channel layer: {layer!r}.", hint, id="mekik.E006")


def _check_functions(given: Mapping[str, Any]) -> Iterator[CheckMessage]:
    if (path := given.get("STAFF_TENANTS")) is not None and (problem := _not_a_function(path)):
        hint = "It is the dotted path of a function from a user to their tenants, or to None for all."
        yield Error(f"MEKIK['STAFF_TENANTS'] cannot be used: {problem}.", hint, id="mekik.E012")
    for problem in filter(None, map(_not_a_function, given.get("EVENT_HANDLERS", ()))):
        hint = "Each is the dotted path of a function that takes an event."
        yield Error(f"One of MEKIK['EVENT_HANDLERS'] cannot be used: {problem}.", hint, id="mekik.E013")


def _not_a_function(path: str) -> str:
    try:
        return "" if callable(import_string(path)) else f"{path} is no function"
    except ImportError as error:
        return str(error)


def _holds_users(alias: str) -> bool:
    user = get_user_model()
    home = router.db_for_write(user)
    if home == alias:
        return router.allow_migrate_model(alias, user)
    # Two aliases may lead to one database, each with its own options.
    ours, theirs = (connections.settings.get(each, {}) for each in (alias, home))
    return all(ours.get(key) == theirs.get(key) for key in ("ENGINE", "HOST", "PORT", "NAME"))


def _check_loose_settings() -> Iterator[CheckMessage]:
    for key in KEYS:
        if hasattr(settings, f"MEKIK_{key}"):
            hint = f"Move it into the dict: MEKIK = {{{key!r}: ...}}."
            yield Warning(f"The setting MEKIK_{key} has no effect.", hint, id="mekik.W002")


@register(TAG)
def check_wiring(**kwargs: Any) -> list[CheckMessage]:
    problems: list[CheckMessage] = []
    places = list(url_places())
    if path := getattr(settings, "ASGI_APPLICATION", None):
        try:
            places += asgi_places(Place(import_string(path)))
        except Exception as error:
            # This is only a warning, because an error would stop `migrate`. Importing a graph may need an API
            # key that `migrate` runs without, or a table that it has yet to create.
            message = f"ASGI_APPLICATION cannot be imported: {type(error).__name__}: {error}"
            hint = "Its routes were not checked. It takes a dotted path, such as 'project.asgi.application'."
            problems.append(Warning(message, hint, id="mekik.W003"))
    apps = list(dict.fromkeys(place.app for place in places if place.app))
    problems += [problem for place in places for problem in _check_route(place)]
    problems += check_uploads(list(dict.fromkeys(each.app for each in places if each.is_socket and each.app)))
    return [*problems, *_check_names(apps), *_check_components(apps), *_check_skills(apps)]


def _check_route(place: Place) -> Iterator[CheckMessage]:
    where = f"The route {place.route!r}"
    if place.is_bare_consumer:
        hint = "Route to MekikConsumer.as_asgi(graph=graph)."
        yield Error(f"{where} leads to the class MekikConsumer itself.", hint, id="mekik.E007")
    if not (place.is_socket and place.app):
        return
    if place.protocol not in (None, "websocket"):
        hint = 'Move it to a URLRouter under the "websocket" key of the ProtocolTypeRouter in asgi.py.'
        yield Error(f"{where} has a MekikConsumer where no WebSocket arrives.", hint, id="mekik.E008")
        return
    if place.route.removeprefix("^").startswith("/"):
        yield Warning(f"{where} starts with a slash, and so matches nothing.", "Remove it.", id="mekik.W004")
    # Middleware that is not Channels' own may set `scope["user"]` too.
    could_log_in = any(
        isinstance(each, AuthMiddleware) or not type(each).__module__.startswith("channels.")
        for each in place.middleware
    )
    if place.app.authenticator is require_login and not could_log_in:
        hint = "Wrap the URLRouter in channels.auth.AuthMiddlewareStack."
        yield Error(f"{where} requires a login, but nothing reads the session.", hint, id="mekik.E009")


def _check_names(apps: list[MekikApp]) -> Iterator[CheckMessage]:
    for name in dict.fromkeys(app.name for app in apps):
        first, *others = (app for app in apps if app.name == name)
        if any(differ(app, first) for app in others):
            message = f"Two mounted apps are named {name!r}, but differ in their graph or authenticator."
            hint = (
                "Apps of one name share their conversations. Give each a name=, or mount one MekikApp twice."
            )
            yield Error(message, hint, id="mekik.E010")


def _check_components(apps: list[MekikApp]) -> Iterator[CheckMessage]:
    for app in apps:
        try:
            service_of(app).app.components()
        except ValueError as error:
            hint = "template_name and css_name are paths inside a template folder, of UTF-8 files."
            yield Error(f"The app {app.name!r}: {error}.", hint, id="mekik.E011")


def _check_skills(apps: list[MekikApp]) -> Iterator[CheckMessage]:
    # Apps may share a folder, and its problems are listed once.
    for problem in dict.fromkeys(each for app in apps for each in skill_problems(service_of(app).app.skills)):
        if problem.skipped:
            hint = "The other skills are served. Correct this one, or remove it."
            yield Warning(str(problem), hint, id="mekik.W006")
        else:
            hint = "Correct the file, or add this check's id to SILENCED_SYSTEM_CHECKS."
            yield Warning(str(problem), hint, id="mekik.W007")


@register(Tags.security, deploy=True)
def check_open_endpoints(**kwargs: Any) -> list[CheckMessage]:
    # An endpoint has two routes, with and without a slash. The first is the one to name.
    routes: dict[Any, str] = {}
    for place in url_places():
        if hasattr(place.target, "mekik_door"):
            routes.setdefault(place.target, f"/{place.route}")
    return [
        Warning(
            f"Anyone can run the app {view.mekik_app.name!r} through the "
            f"{view.mekik_door.kind.upper()} endpoint at {route}.",
            hint=f"Pass permission_classes=[IsAuthenticated] to {view.mekik_door.kind}_urls, set "
            "DEFAULT_PERMISSION_CLASSES in REST_FRAMEWORK, or give the app an authenticator.",
            id="mekik.W101",
        )
        for view, route in routes.items()
        if view.mekik_policy.is_open(view.mekik_app)
    ]


@register(Tags.security, deploy=True)
def check_strict_answers(**kwargs: Any) -> list[CheckMessage]:
    given = getattr(settings, "MEKIK", {})
    if not isinstance(given, Mapping) or given.get("STRICT_ANSWERS"):
        return []
    message = (
        "An answer to mekik.approve or mekik.choose counts even if the node's question has changed since."
    )
    hint = "Set MEKIK['STRICT_ANSWERS'] = True, once no question holds a clock or a random value."
    return [Warning(message, hint, id="mekik.W102")]
