"""The template tag, which needs no browser."""

import json
import re
from html.parser import HTMLParser

import pytest
from django.conf import global_settings
from django.template import TemplateSyntaxError, engines
from django.utils import translation

from mekik_django.templatetags.mekik import _STRINGS
from tests.browser.scripted import STATIC


def render(arguments, **context):
    """The attributes of each element that the tag writes."""
    elements = {}
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: elements.update({tag: dict(attributes)})
    parser.feed(
        engines["django"].from_string(f"{{% load mekik %}}{{% mekik_chat {arguments} %}}").render(context)
    )
    return elements


def test_the_tag_writes_a_module_and_the_element():
    assert render('"/ws/"') == {
        "script": {"type": "module", "src": "/static/mekik/chat.js"},
        "mekik-chat": {"url": "/ws/"},
    }


def test_arguments_stay_text_whether_literal_or_variable():
    shown = render(
        """url heading='Say "hi" & <go>' storage_key=7 nonce=none""", url='/ws/?a="><b>', none=None
    )
    assert shown["mekik-chat"] == {"url": '/ws/?a="><b>', "heading": 'Say "hi" & <go>', "storage-key": "7"}


@pytest.mark.parametrize(
    ("arguments", "cause"), [("missing", "path of a socket"), ('"/" theme="blue"', "blue")]
)
def test_a_bad_argument_is_named(arguments, cause):
    with pytest.raises(TemplateSyntaxError, match=cause):
        render(arguments)


def test_the_tag_lists_exactly_the_strings_that_the_widget_uses():
    sources = "".join(path.read_text("utf-8") for path in (STATIC / "mekik").glob("*.js"))
    assert set(re.findall(r'\bt\(\s*"([^"]+)"', sources)) == set(_STRINGS)


def test_strings_follow_the_active_language():
    with translation.override("de"):
        strings = json.loads(render('"/ws/"')["mekik-chat"]["strings"])
    assert strings["Waiting for staff"] == "Wartet auf unser Team"
    assert set(_STRINGS) - set(strings) == {"Online", "Offline", "Wind %(speed)s"}


def test_a_language_without_the_widgets_catalog_gets_no_stray_words_from_djangos():
    translated = set()
    for language, _ in global_settings.LANGUAGES:
        with translation.override(language):
            element = render('"/ws/"')["mekik-chat"]
        if "strings" in element:
            translated.add(element["language"])
    assert translated == {"de"}
