"""Files that customers attach to their messages. docs/attachments.md describes them."""

from django.core.exceptions import ImproperlyConfigured
from django.urls import URLPattern

from mekik_django.app import MekikApp, service_of
from mekik_django.engine.uploads import Uploads

__all__ = ["Uploads", "upload_urls"]


def upload_urls(app: MekikApp) -> list[URLPattern]:
    """The routes under `uploads/` by which the app's clients upload and fetch files."""
    # A graph's module imports `Uploads`, perhaps before Django is set up, and the views need the settings.
    from mekik_django.uploads.views import urls_for

    if not isinstance(app, MekikApp) or service_of(app).app.options.uploads is None:
        raise ImproperlyConfigured(f"upload_urls takes a MekikApp that has uploads=Uploads(...), not {app!r}")
    return urls_for(service_of(app).app)
