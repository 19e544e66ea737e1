import pytest
from django.contrib.auth.models import Permission, User
from django.test import Client

from mekik_django.testing import Chat
from tests.desk import graphs


@pytest.fixture(autouse=True)
def _fresh_desk(settings):
    settings.MEKIK = {"POLL_SECONDS": 0.05}
    graphs.calls.clear()
    graphs.broken.clear()


@pytest.fixture
def staff(transactional_db):
    """Makes a member of staff with the permissions of these codenames, and a browser that is logged in."""

    def make(name, *codenames):
        user = User.objects.create_user(name, is_staff=True)
        user.user_permissions.set([Permission.objects.get(codename=codename) for codename in codenames])
        user.browser = Client()
        user.browser.force_login(user)
        return user

    return make


@pytest.fixture
def manager(staff):
    return staff("mona", "approve_refund", "view_interrupt", "view_conversation")


@pytest.fixture
def customer(transactional_db):
    return User.objects.create_user("carla", email="carla@shop.example")


@pytest.fixture
def chat(customer):
    with Chat(graphs.app, user=customer) as chat:
        yield chat
