"""Attachments in the admin, and how they are checked, exported and deleted."""

import json
from base64 import b64decode
from datetime import timedelta
from io import StringIO

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.core.files.storage import FileSystemStorage
from django.core.management import call_command
from django.db import transaction
from django.test import Client
from django.utils import timezone

from mekik_django import MekikApp
from mekik_django.models import Attachment, Conversation, Interrupt
from mekik_django.uploads import Uploads, upload_urls
from mekik_django.uploads.checks import check_uploads
from tests.uploads.samples import photo, png
from tests.uploads.urls import app, desk, token_app

ADMIN = "/admin/mekik_django"


def run(*command):
    call_command(*command, stdout=(out := StringIO()))
    return out.getvalue()


def only_initech(user):
    return ["initech"]


def test_staff_see_a_file_wherever_they_may_read_its_conversation(open_tab, manager, staff, settings):
    tab = open_tab(token_app, token="ada")
    id, unsent = tab.send(photo("<b>crack.png"), text=""), tab.upload().json()["id"]
    for text in "one", "two", "three", "refund":
        tab.chat.say(text)
    url = f"{ADMIN}/conversation/files/{id}"
    pages = "interrupt/", f"interrupt/{Interrupt.objects.get().pk}/change/"
    for page in *pages, f"conversation/{tab.chat.conversation_id}/change/":
        html = manager.browser.get(f"{ADMIN}/{page}").text
        assert html.count(f'/files/{id}" alt=""') == 1
        assert "&lt;b&gt;crack.png" in html
        assert unsent not in html
    assert manager.browser.get(url).getvalue() == png()
    assert manager.browser.get(url.replace(id, unsent)).status_code == 404
    assert manager.browser.get(url.replace(id, "%00")).status_code == 404

    assert Client().get(url).status_code == 302
    decider = staff("dora", "approve_refund", "view_interrupt")
    assert id not in decider.browser.get(f"{ADMIN}/interrupt/").text
    assert decider.browser.get(url).status_code == 404
    settings.MEKIK = {"STAFF_TENANTS": f"{__name__}.only_initech"}
    assert manager.browser.get(url).status_code == 404


@pytest.mark.parametrize("way", ["admin", "api", "user", "prune"])
def test_files_go_with_their_conversation(open_tab, customer, staff, stored_files, way):
    kept, tab = open_tab(token_app, token="ada").send(), open_tab(user=customer)
    id = tab.send()
    tab.upload()
    match way:
        case "admin":
            browser = staff("dora", "view_conversation", "delete_conversation").browser
            browser.post(f"{ADMIN}/conversation/{tab.chat.conversation_id}/delete/", {"post": "yes"})
        case "api":
            (browser := Client()).force_login(customer)
            browser.delete(f"/api/conversations/{tab.chat.conversation_id}/")
        case "user":
            customer.delete()
        case "prune":
            run("mekik_prune", "--days=0", "--app=files")
    assert [row.id for row in Attachment.objects.all()] == [kept]
    assert len(stored_files()) == 1
    assert tab.get(id).status_code == 404


def test_a_deletion_that_is_rolled_back_keeps_the_files(open_tab):
    id = (tab := open_tab()).send()
    with transaction.atomic():
        Conversation.objects.all().delete()
        transaction.set_rollback(True)
    assert tab.get(id).getvalue() == png()


@pytest.mark.every_database
def test_pruning_takes_old_unsent_files_and_those_that_a_deletion_left(open_tab, stored_files, monkeypatch):
    tab, doomed = open_tab(), open_tab()
    sent, old, _ = tab.send(), tab.upload().json()["id"], doomed.send()
    Attachment.objects.filter(id__in=[sent, old]).update(created_at=timezone.now() - timedelta(days=2))
    fresh = tab.upload().json()["id"]
    with monkeypatch.context() as patch:
        patch.setattr(FileSystemStorage, "delete", lambda *args: 1 / 0)
        Conversation.objects.filter(pk=doomed.chat.conversation_id).delete()
    assert "Would delete 2 file(s)" in run("mekik_prune", "--days=90", "--dry-run")
    assert len(stored_files()) == 4
    assert "Deleted 2 file(s)" in run("mekik_prune", "--days=90")
    assert {row.id for row in Attachment.objects.all()} == {sent, fresh}
    assert len(stored_files()) == 2


def test_an_export_lists_the_files_and_has_their_bytes_on_request(open_tab, stored_files):
    id = (tab := open_tab()).send()
    [listed] = json.loads(run("mekik_export"))["attachments"]
    assert (listed["id"], listed["name"], "base64" in listed) == (id, "photo.png", False)
    assert b64decode(json.loads(run("mekik_export", "--files"))["attachments"][0]["base64"]) == png()
    stored_files()[0].unlink()
    assert json.loads(run("mekik_export", "--files"))["attachments"][0]["base64"] is None
    assert tab.get(id).status_code == 404


def test_the_checks_name_missing_routes_and_an_unfit_storage(stored_files, settings, tmp_path):
    def found(*apps):
        return [problem.id for problem in check_uploads(apps)]

    assert found(app, token_app) == []
    assert found(MekikApp(desk, uploads=Uploads())) == ["mekik.E014"]
    settings.MEDIA_ROOT = tmp_path.parent
    assert found(app) == ["mekik.W008"]
    settings.MEDIA_ROOT, settings.STORAGES = "", {"default": settings.STORAGES["default"]}
    assert (found(app), found(MekikApp(desk))) == (["mekik.W008"], [])
    settings.STORAGES = {"mekik": {"BACKEND": "no.such.Storage"}}
    assert found(app) == ["mekik.E015"]


def test_wrong_options_fail_at_once():
    for wrong in (
        {"types": "image/*"},
        {"types": [".png"]},
        {"types": []},
        {"max_bytes": "5MB"},
        {"max_files": 0},
    ):
        with pytest.raises(ValueError, match=next(iter(wrong))):
            Uploads(**wrong)
    with pytest.raises(ImproperlyConfigured, match="uploads takes"):
        MekikApp(desk, uploads=True)
    with pytest.raises(ImproperlyConfigured, match="upload_urls takes"):
        upload_urls(MekikApp(desk))
