"""Uploading and downloading over HTTP."""

import time
from datetime import timedelta

import pytest
from django.core.files.storage import FileSystemStorage
from django.core.files.uploadedfile import SimpleUploadedFile
from django.test import Client
from django.utils import timezone

from mekik_django.models import Attachment, Conversation
from mekik_django.uploads.file_types import identify
from mekik_django.uploads.tickets import Ticket
from tests.uploads.samples import PDF, photo, png
from tests.uploads.urls import app, token_app


def refusal(response):
    return response.status_code, response.json()["code"]


@pytest.mark.parametrize("owner", [{}, {"app": token_app, "token": "ada"}], ids=["anonymous", "token"])
def test_a_file_is_served_to_its_owner_by_header_or_cookie_and_to_nobody_else(open_tab, owner):
    tab, other = open_tab(**owner), open_tab(**owner)
    id = tab.send()
    assert tab.url.startswith("/chat/uploads/")
    assert tab.chat.conversation_id not in tab.url
    assert tab.get(id).getvalue() == png()
    assert tab.browser.get(tab.url + id).status_code == 404
    [cookie] = tab.browser.post(f"{tab.url}cookie", headers=tab.headers).cookies.values()
    assert (cookie["path"], cookie["httponly"], cookie["samesite"]) == (tab.url, True, "Lax")
    assert tab.browser.get(tab.url + id).getvalue() == png()

    assert other.get(id).status_code == 404
    assert Client().get(tab.url + id, headers=other.headers).status_code == 404
    assert (
        other.browser.delete(other.url + tab.upload().json()["id"], headers=other.headers).status_code == 404
    )
    # The cookie goes along with any page's request, so it changes nothing.
    assert refusal(tab.browser.post(tab.url, {"file": photo()})) == (403, "forbidden")
    assert refusal(tab.browser.delete(tab.url + id)) == (403, "forbidden")


def test_a_ticket_ends_and_holds_for_one_app(open_tab, monkeypatch):
    tab, other = open_tab(), open_tab(token_app, token="ada")
    id = tab.send()
    elsewhere = "/".join([*other.url.split("/")[:-2], *tab.url.split("/")[-2:]])
    assert refusal(Client().post(elsewhere, {"file": photo()}, headers=tab.headers)) == (404, "not_found")
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + 3601)
    assert refusal(tab.upload()) == (403, "forbidden")
    assert tab.get(id).status_code == 404


def test_the_url_is_under_the_path_at_which_the_site_is_mounted(stored_files):
    frame = Ticket("conv-1", None).frame(app.name, {"root_path": "/shop/"})
    assert frame["data"]["url"].startswith("/shop/chat/uploads/")


def test_the_welcome_has_the_limits(open_tab):
    limits = {"maxBytes": 2000, "maxFiles": 1, "types": ["image/*", "application/pdf"]}
    assert open_tab().chat.frames[0]["data"]["uploads"] == limits


def test_a_file_outside_the_limits_is_refused_by_name_and_leaves_nothing(open_tab, stored_files):
    tab = open_tab()
    assert refusal(tab.upload(photo(content=png().ljust(2001)))) == (413, "file_too_large")
    assert refusal(tab.upload(photo(content=png().ljust(50_000)))) == (413, "file_too_large")
    assert refusal(tab.upload(photo(content=b""))) == (400, "file_empty")
    assert refusal(tab.upload(photo(content=b"<script>alert(1)</script>"))) == (415, "file_type")
    assert refusal(tab.upload([photo(), photo()])) == (400, "bad_request")
    for type in "image/png", "multipart/form-data":
        raw = tab.browser.generic("POST", tab.url, png(), type, headers=tab.headers)
        assert refusal(raw) == (400, "bad_request")
    assert tab.get("%00").status_code == 404
    assert (stored_files(), Attachment.objects.count()) == ([], 0)
    assert tab.upload(photo(content=png().ljust(2000))).status_code == 201
    assert tab.chat.say("hi", files=[photo(content=b"")]).status == "file_empty"


@pytest.mark.parametrize(
    ("name", "declared", "head", "types", "stored"),
    [
        ("a.PNG", "", png(), ["image/*"], ("a.PNG", "image/png")),
        (
            "really a jpeg.png",
            "image/png",
            b"\xff\xd8\xff",
            ["image/*"],
            ("really a jpeg.png.jpg", "image/jpeg"),
        ),
        ("run.bat", "application/pdf", PDF, ["application/pdf"], ("run.bat.pdf", "application/pdf")),
        ("a.png", "image/png", PDF, ["image/*"], None),
        ("pasted", "image/png", b"<html>", ["image/*"], None),
        ("a.webp", "image/x-any", b"<html>", ["image/*"], None),
        ("a.png", "image/png", b"<html>", ["*/*"], ("a.png", "application/octet-stream")),
        ("a.exe", "image/x-any", b"MZ", ["image/*"], None),
        ("a.unheard", "image/x-any", b"MZ", ["image/*"], None),
        ("a.svg", "image/svg+xml", b"<svg", ["image/*"], None),
        ("a.svg", "", b"<svg", ["image/svg+xml"], ("a.svg", "image/svg+xml")),
        ("phone.heic", "", b"ftypheic", ["image/*"], ("phone.heic", "image/heic")),
        ("windows.csv", "application/vnd.ms-excel", b"a,b", ["text/csv"], ("windows.csv", "text/csv")),
        ("a.wav", "audio/wav", b"RIFF", ["audio/wav"], ("a.wav", "audio/wav")),
        ("a.unheard", "application/x-own", b"x", ["application/x-own"], ("a.unheard", "application/x-own")),
        ("a.exe", "application/zip", b"MZ", ["application/zip"], None),
        ("a.html", "text/plain", b"<html>", ["text/plain"], None),
    ],
)
def test_a_files_type_goes_by_its_bytes_and_its_name(name, declared, head, types, stored):
    assert identify(name, declared, head, types) == stored


@pytest.mark.parametrize(
    ("name", "content", "type", "disposition"),
    [
        ("a.png", png(), "image/png", "inline"),
        ("a.html", b"<script>alert(1)</script>", "application/octet-stream", "attachment"),
        ("a.svg", b"<svg onload='alert(1)'/>", "application/octet-stream", "attachment"),
        ("a.js", b"alert(1)", "application/octet-stream", "attachment"),
        ("a.pdf", PDF, "application/octet-stream", "attachment"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_only_a_picture_is_shown_and_nothing_can_run(open_tab, name, content, type, disposition):
    tab = open_tab(token_app, token="ada")
    response = tab.get(tab.send(SimpleUploadedFile(name, content, "text/html")))
    assert response.getvalue() == content
    assert response["Content-Type"] == type
    assert response["Content-Disposition"] == f'{disposition}; filename="{name}"'
    assert response["Content-Security-Policy"] == "default-src 'none'; sandbox"
    assert (response["X-Content-Type-Options"], response["Cache-Control"]) == ("nosniff", "private, no-store")


@pytest.mark.every_database
def test_a_name_stays_text_and_never_reaches_the_storage(open_tab, stored_files):
    tab = open_tab()
    for given, kept in ("Größe 😀 <b>.png",) * 2, ("x" * 240 + ".png", f"{'x' * 179}…{'x' * 16}.png"):
        body = tab.upload(photo(given)).json()
        assert body["name"] == kept
        assert tab.get(body["id"]).getvalue() == png()
    assert [(len(path.name), path.suffix) for path in stored_files()] == [(32, "")] * 2


@pytest.mark.every_database
def test_an_owner_can_leave_only_so_many_files_unsent(open_tab, customer, stored_files):
    tab, second = open_tab(user=customer), open_tab(user=customer)
    sent = tab.send()
    ids = [each.upload().json()["id"] for each in (tab, tab, second, second)]
    assert refusal(tab.upload()) == (429, "too_many_files")
    assert open_tab().upload().status_code == 201

    assert tab.browser.delete(tab.url + sent, headers=tab.headers).status_code == 404
    assert tab.browser.delete(tab.url + ids[0], headers=tab.headers).status_code == 204
    assert tab.upload().status_code == 201
    Attachment.objects.filter(id__in=[sent, ids[2]]).update(created_at=timezone.now() - timedelta(hours=2))
    assert tab.upload().status_code == 201
    assert set(Attachment.objects.filter(id__in=[sent, *ids]).values_list("id", flat=True)) == {
        sent,
        ids[1],
        ids[3],
    }
    assert len(stored_files()) == Attachment.objects.count() == 6


def test_new_anonymous_ids_do_not_get_past_the_rate(open_tab, settings):
    settings.MEKIK = {"UPLOADS_PER_MINUTE": 0}
    assert refusal(open_tab().upload()) == (429, "rate_limited")


def test_an_upload_that_fails_or_loses_its_conversation_leaves_nothing(open_tab, stored_files, monkeypatch):
    tab, save = open_tab(app), FileSystemStorage.save

    def fail(*args):
        save(*args)
        raise OSError("the disk is full")

    def lose(*args):
        Conversation.objects.all().delete()
        return save(*args)

    for fault, outcome in (fail, (500, "internal")), (lose, (404, "not_found")):
        monkeypatch.setattr(FileSystemStorage, "save", fault)
        assert refusal(response := tab.upload()) == outcome
        assert "disk" not in response.json()["message"]
        assert (stored_files(), Attachment.objects.count()) == ([], 0)
