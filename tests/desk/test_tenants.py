"""Customers and staff of one tenant have no way into another's conversations."""

from types import ModuleType

import pytest
from django.contrib.admin import AdminSite
from django.contrib.auth.models import User
from django.urls import path

from mekik_django import MekikApp
from mekik_django.admin import ConversationAdmin, InterruptAdmin
from mekik_django.auth import Identity
from mekik_django.exceptions import Forbidden
from mekik_django.models import A2aTask, Conversation, Interrupt
from mekik_django.testing import Chat
from tests.desk.graphs import graph
from tests.desk.pages import answer, url, words

pytestmark = pytest.mark.django_db(transaction=True)


def by_token(credential):
    name, _, tenant = credential.token.partition("@")
    return Identity(name, user=User.objects.filter(username=name).first(), tenant=tenant)


def tenants_of(user):
    return None if user.last_name == "all" else user.last_name.split()


app = MekikApp(graph, authenticator=by_token)


@pytest.fixture(autouse=True)
def _tenants(_fresh_desk, settings):
    settings.MEKIK = {**settings.MEKIK, "STAFF_TENANTS": f"{__name__}.tenants_of"}


@pytest.fixture
def boss_of(staff):
    """A superuser, so that nothing but their tenants holds them back."""

    def boss_of(tenants):
        user = staff(f"boss of {tenants}")
        user.is_superuser, user.last_name = True, tenants
        user.save()
        return user

    return boss_of


def case(tenant, name="ada"):
    """A conversation with a staff pause and a task. Its every text has the word `secret` and its tenant."""
    with Chat(
        MekikApp(graph, authenticator=by_token, name=f"app-{tenant}"), token=f"{name}@{tenant}"
    ) as chat:
        chat.say(f"staff secret-{tenant}")
    row = Interrupt.objects.get(conversation=chat.conversation_id)
    row.task = A2aTask.objects.create(
        id=f"task-{row.pk}", conversation=row.conversation, app=chat.app.name, updated=1, status="interrupted"
    )
    row.app = chat.app
    return row


@pytest.mark.every_database
def test_a_conversation_opens_only_under_its_tenant():
    with Chat(app, token="ada@acme") as chat:
        chat.say("hello")
    assert Conversation.objects.get().tenant == "acme"
    for token, opens in ("ada@acme", True), ("ada@globex", False), ("ada@ACME", False), ("ada", False):
        with Chat(app, token=token, hello={"conversationId": chat.conversation_id}) as other:
            assert (other.conversation_id == chat.conversation_id) is opens


@pytest.mark.every_database
def test_a_conversation_without_a_tenant_gets_that_of_its_owners_next_visit():
    with Chat(app, token="ada") as chat:
        chat.say("hello")
    for token, opens in ("bob@globex", False), ("ada@acme", True), ("ada@globex", False):
        with Chat(app, token=token, hello={"conversationId": chat.conversation_id}) as other:
            assert (other.conversation_id == chat.conversation_id) is opens
    assert Conversation.objects.get(id=chat.conversation_id).tenant == "acme"


@pytest.mark.every_database
@pytest.mark.parametrize("other", ["globex", "ACME", ""])
def test_no_list_shows_counts_or_finds_another_tenants_rows(boss_of, other):
    own, theirs, browser = case("acme"), case(other, "bob"), boss_of("acme").browser
    for page in "conversation", "interrupt", "a2atask":
        listed = browser.get(url(f"{page}_changelist"), {"_facets": "True"})
        assert listed.context["cl"].result_count == 1
        assert listed.context["cl"].full_result_count in (None, 1)
        assert own.conversation_id in listed.text or "secret-acme" in listed.text
        for secret in theirs.conversation_id, f"secret-{other}<", f"app-{other}<", "bob":
            assert secret not in listed.text
    for page, query in (
        ("conversation", {"q": "bob"}),
        ("conversation", {"q": theirs.conversation_id}),
        ("interrupt", {"show": "decided", "keep": theirs.pk}),
        ("a2atask", {"q": theirs.task.id}),
    ):
        assert browser.get(url(f"{page}_changelist"), query).context["cl"].result_count == 0
    everyone = boss_of("all").browser
    assert everyone.get(url("interrupt_changelist")).context["cl"].result_count == 2


def test_no_page_or_action_reaches_another_tenants_row(boss_of):
    theirs, browser = case("globex"), boss_of("acme initech").browser
    id, before = theirs.conversation_id, list(Conversation.objects.values())
    pages = [url(f"conversation_{view}", id) for view in ("change", "history", "delete")]
    pages += [url("interrupt_change", theirs.pk), url("a2atask_change", theirs.task.pk)]
    actions = [url(f"conversation_{verb}", id) for verb in ("post", "abort", "retry", "delete")]
    fields = {"text": "Hello", "turn": 1, "post": "yes", "_button": 0}
    responses = [browser.get(page, follow=True) for page in pages]
    responses += [browser.post(each, fields, follow=True) for each in actions]
    responses += [answer(browser, theirs, _button=0)]
    for response in responses:
        assert "Perhaps it was deleted" in words(response)
        assert "secret" not in response.text
    chosen = {"action": "delete_selected", "_selected_action": id, "post": "yes"}
    browser.post(url("conversation_changelist"), chosen)
    assert (list(Conversation.objects.values()), Interrupt.objects.get().state) == (before, "open")


def test_deleting_a_user_does_not_delete_another_tenants_conversation(boss_of, customer):
    case("globex", customer.username)
    boss_of("acme").browser.post(f"/admin/auth/user/{customer.pk}/delete/", {"post": "yes"})
    assert Conversation.objects.count() == 1


def test_the_server_answers_only_for_staff_of_the_tenant(boss_of):
    row = case("globex")
    with pytest.raises(Forbidden, match="tenant"):
        row.app.answer(row.conversation_id, {row.interrupt_id: True}, user=boss_of("acme"))
    assert row.app.answer(row.conversation_id, {row.interrupt_id: True}, user=boss_of("globex")) is True


def test_a_kept_decision_stays_with_its_tenant(boss_of, settings):
    settings.MEKIK = {**settings.MEKIK, "KEEP_DECISIONS": True}
    row, insider, outsider = case("globex"), boss_of("globex"), boss_of("acme")
    answer(insider.browser, row, _button=1)
    row.conversation.delete()
    for user, count in (insider, 1), (outsider, 0):
        listed = user.browser.get(url("interrupt_changelist"), {"show": "decided"})
        assert listed.context["cl"].result_count == count


def test_narrowing_the_page_of_conversations_narrows_the_inbox(boss_of, settings):
    class OnlyAdas(ConversationAdmin):
        def get_queryset(self, request):
            return super().get_queryset(request).filter(owner_id="ada")

    site = AdminSite()
    site.register(Conversation, OnlyAdas)
    site.register(Interrupt, InterruptAdmin)
    settings.ROOT_URLCONF = urls = ModuleType("urls")
    urls.urlpatterns = [path("admin/", site.urls)]
    adas, bobs, browser = case("acme"), case("acme", "bob"), boss_of("all").browser
    assert list(browser.get(url("interrupt_changelist")).context["cl"].result_list) == [adas]
    answer(browser, bobs, _button=0)
    assert Interrupt.objects.get(pk=bobs.pk).state == "open"


def test_the_permission_for_tasks_alone_shows_no_message(staff):
    row, user = case("acme"), staff("tess", "view_a2atask")
    User.objects.filter(pk=user.pk).update(last_name="acme")
    for page in url("a2atask_changelist"), url("a2atask_change", row.task.pk):
        response = user.browser.get(page, follow=True)
        assert "secret" not in response.text
    assert row.task.id in user.browser.get(url("a2atask_changelist")).text
