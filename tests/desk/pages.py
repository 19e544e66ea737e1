"""Reading the admin's pages as a person would."""

import html
import re

from django.urls import reverse
from django.utils.html import strip_tags

from mekik_django.models import Interrupt


def url(view, *args):
    return reverse(f"admin:mekik_django_{view}", args=args)


def words(response):
    """The visible text of a page's messages and content, on one line."""
    main = response.text.partition("<main")[2].partition(">")[2]
    return re.sub(r"\s+", " ", html.unescape(strip_tags(re.sub(r"</(dt|dd|th|td|li)>", r" \g<0>", main))))


def latest():
    return Interrupt.objects.latest("pk")


def answer(browser, row=None, **fields):
    return browser.post(url("interrupt_answer", (row or latest()).pk), fields, follow=True)
