"""The system checks of apps that take files. `mekik_django.checks` runs them."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from django.conf import settings
from django.core.checks import CheckMessage, Error, Warning
from django.core.files.storage import FileSystemStorage, storages
from django.urls import NoReverseMatch

from mekik_django.app import MekikApp, service_of
from mekik_django.models.attachments import storage_alias
from mekik_django.uploads.tickets import url_of

OWN_STORAGE = 'Give STORAGES a "mekik" entry that no web server serves, as docs/attachments.md shows.'


def check_uploads(apps: Sequence[MekikApp]) -> Iterator[CheckMessage]:
    """`apps` are those that have a socket."""
    takers = [app for app in apps if service_of(app).app.options.uploads]
    for app in takers:
        if not _has_routes(app):
            hint = "Add upload_urls(app) to urlpatterns, outside any namespace and any route with arguments."
            yield Error(f"The app {app.name!r} takes files, but has no URL for them.", hint, id="mekik.E014")
    if takers:
        yield from _check_storage()


def _has_routes(app: MekikApp) -> bool:
    try:
        return bool(getattr(settings, "ROOT_URLCONF", None) and url_of(app.name, ""))
    except NoReverseMatch:
        return False


def _check_storage() -> Iterator[CheckMessage]:
    alias = storage_alias()
    try:
        storage = storages[alias]
    except Exception as error:
        yield Error(f"STORAGES[{alias!r}] cannot hold attachments: {error}", OWN_STORAGE, id="mekik.E015")
        return
    if not isinstance(storage, FileSystemStorage):
        return
    if not storage.base_location:
        message = "Attachments would go to the folder in which the server was started."
        yield Warning(message, OWN_STORAGE, id="mekik.W008")
    elif settings.MEDIA_ROOT and Path(storage.location).is_relative_to(Path(settings.MEDIA_ROOT).absolute()):
        message = "Attachments go to MEDIA_ROOT, where only their random names keep them from the public."
        yield Warning(message, OWN_STORAGE, id="mekik.W008")
