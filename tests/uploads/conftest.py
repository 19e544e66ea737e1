from contextlib import ExitStack

import pytest
from django.test import Client

from mekik_django.testing import Chat
from tests.desk.conftest import customer, manager, staff  # noqa: F401
from tests.uploads.samples import photo
from tests.uploads.urls import app


@pytest.fixture
def stored_files(settings, tmp_path, transactional_db):
    """Gives the files that are in the storage now."""
    backend = {"BACKEND": "django.core.files.storage.FileSystemStorage", "OPTIONS": {"location": tmp_path}}
    settings.STORAGES = {**settings.STORAGES, "mekik": backend}
    settings.ROOT_URLCONF = "tests.uploads.urls"
    return lambda: [path for path in tmp_path.rglob("*") if path.is_file()]


class Tab:
    """A socket, with the browser around it."""

    def __init__(self, chat):
        self.chat, self.browser = chat, Client(enforce_csrf_checks=True)
        chat.send_frame({"type": "upload_ticket"})
        data = chat.receive()["data"]
        self.url, self.headers = data["url"], {"Mekik-Ticket": data["ticket"]}

    def upload(self, file=None):
        return self.browser.post(self.url, {"file": file or photo()}, headers=self.headers)

    def send(self, file=None, text="look"):
        id = self.upload(file).json()["id"]
        self.chat.send_frame({"type": "text", "data": {"text": text, "files": [id]}})
        assert self.chat.wait().status in ("finished", "interrupted")
        return id

    def get(self, id):
        return self.browser.get(self.url + id, headers=self.headers)


@pytest.fixture
def open_tab(stored_files):
    with ExitStack() as stack:
        yield lambda app=app, **options: Tab(stack.enter_context(Chat(app, **options)))
