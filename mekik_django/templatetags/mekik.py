"""``{% mekik_chat "/ws/" %}``: the chat widget, with its strings in the active language."""

import json
from typing import Any

from django import template
from django.forms.utils import flatatt
from django.utils.translation import get_language, gettext, gettext_noop

__all__ = ["mekik_chat"]

register = template.Library()

# Every string that the widget's modules pass to t(). The English text is the key.
_STRINGS = (
    gettext_noop("%(count)s of %(most)s stars"),
    gettext_noop("%(name)s could not be uploaded."),
    gettext_noop("%(name)s is attached."),
    gettext_noop("%(name)s is empty."),
    gettext_noop("%(name)s is not a kind of file that this chat takes. It takes %(types)s."),
    gettext_noop("%(name)s is too large."),
    gettext_noop("%(name)s is too large. The limit is %(size)s."),
    gettext_noop("%(name)s was not added. Files per message: at most %(count)s."),
    gettext_noop("%(name)s was not added. Too many files are waiting to be sent."),
    gettext_noop("A file is no longer available. Attach it again."),
    gettext_noop("Already done, and not undone: %(names)s"),
    gettext_noop("An open request has to be answered first."),
    gettext_noop("Answer"),
    gettext_noop("Answer sent"),
    gettext_noop("Answered"),
    gettext_noop("Answered: %(answer)s"),
    gettext_noop("Approval required"),
    gettext_noop("Approve"),
    gettext_noop("Approved by staff"),
    gettext_noop("Assistant"),
    gettext_noop("Attach a file"),
    gettext_noop("Attached files"),
    gettext_noop("Cancel"),
    gettext_noop("Choose"),
    gettext_noop("Connecting…"),
    gettext_noop("Conversation"),
    gettext_noop("Conversations"),
    gettext_noop("Cut off, so it may or may not have happened: %(names)s"),
    gettext_noop("Date"),
    gettext_noop("Delivered"),
    gettext_noop("Done"),
    gettext_noop("Drop files to attach them"),
    gettext_noop("Enter more than spaces."),
    gettext_noop("Error"),
    gettext_noop("Failed"),
    gettext_noop("Failed: %(names)s"),
    gettext_noop("In progress"),
    gettext_noop("Input"),
    gettext_noop("Loading…"),
    gettext_noop("New conversation"),
    gettext_noop("No action was reported after the answer."),
    gettext_noop("No answer in time"),
    gettext_noop("No answer in time. Taken as: %(answer)s"),
    gettext_noop("No conversations yet."),
    gettext_noop("No longer waiting for an answer"),
    gettext_noop("Not connected. Try again in a moment."),
    gettext_noop("Not run"),
    gettext_noop("Not run: %(names)s"),
    gettext_noop("Not sent yet. Your answer goes out when the connection is back."),
    gettext_noop("Not sent."),
    gettext_noop("Not signed in"),
    gettext_noop("Offline"),
    gettext_noop("Online"),
    gettext_noop("Order %(id)s"),
    gettext_noop("Pending"),
    gettext_noop("Progress"),
    gettext_noop("Reconnecting…"),
    gettext_noop("Reject"),
    gettext_noop("Rejected by staff"),
    gettext_noop("Remove %(name)s"),
    gettext_noop("Result"),
    gettext_noop("Send"),
    gettext_noop("Sending your answer…"),
    gettext_noop("Sent"),
    gettext_noop("Sign in and reload the page to continue."),
    gettext_noop("Skill loaded"),
    gettext_noop("Skip to the message box"),
    gettext_noop("Something went wrong on our side."),
    gettext_noop("Staff answered: %(answer)s"),
    gettext_noop("Staff have answered"),
    gettext_noop("Stop"),
    gettext_noop("Stopped"),
    gettext_noop("Submit"),
    gettext_noop("That answer was not accepted."),
    gettext_noop("That is too long to send."),
    gettext_noop("The assistant is still working. Try again in a moment."),
    gettext_noop("The message goes out when its files are uploaded."),
    gettext_noop("This chat does not take files."),
    gettext_noop("This part of the message could not be shown."),
    gettext_noop("This reply was stopped."),
    gettext_noop("Too many chats or messages at once. Trying again shortly."),
    gettext_noop("Too many messages. Wait a moment and try again."),
    gettext_noop("Try again"),
    gettext_noop("Unread"),
    gettext_noop("Uploading %(name)s"),
    gettext_noop("Waiting for staff"),
    gettext_noop("Waiting for this page to run %(name)s"),
    gettext_noop("Waiting for you"),
    gettext_noop("Waiting to send"),
    gettext_noop("Wind %(speed)s"),
    gettext_noop("Withdraw"),
    gettext_noop("Withdrawn"),
    gettext_noop("Working"),
    gettext_noop("Write a message"),
    gettext_noop("You are not allowed to do that."),
    gettext_noop("You:"),
    gettext_noop("Your answer"),
    gettext_noop("Your answer came too late, and was not used."),
    gettext_noop("audio files"),
    gettext_noop("images"),
    gettext_noop("text files"),
    gettext_noop("unread or waiting for you"),
    gettext_noop("videos"),
)


@register.inclusion_tag("mekik/chat.html")
def mekik_chat(
    url: str,
    *,
    heading: str | None = None,
    placeholder: str | None = None,
    theme: str | None = None,
    token: str | None = None,
    storage_key: str | None = None,
    id: str | None = None,
    nonce: object = None,
) -> dict[str, Any]:
    """Render a ``<mekik-chat>`` element for the socket at ``url``, and the script that defines it."""
    if not url:
        raise template.TemplateSyntaxError('mekik_chat needs the path of a socket, such as "/ws/".')
    if theme and theme not in ("light", "dark"):
        raise template.TemplateSyntaxError(f'The theme of mekik_chat is "light" or "dark", not {theme!r}.')
    strings = _translated_strings()
    attributes = {
        "url": url,
        "id": id,
        "heading": heading,
        "placeholder": placeholder,
        "theme": theme,
        "token": token,
        "storage-key": storage_key,
        "nonce": nonce,
        "strings": json.dumps(strings, ensure_ascii=False) if strings else None,
        "language": get_language() if strings else None,
    }
    return {"attributes": _attributes(attributes), "script_attributes": _attributes({"nonce": nonce})}


def _translated_strings() -> dict[str, str]:
    """Empty for a language that has no catalog of the widget's strings."""
    strings = {source: translated for source in _STRINGS if (translated := gettext(source)) != source}
    # Django's own catalogs translate a few single words, such as "Cancel". If only single words were
    # translated, the language has no catalog of ours, and those few would stand out in an English widget.
    return strings if any(" " in source for source in strings) else {}


def _attributes(values: dict[str, object]) -> str:
    # Each value is made a plain string, for two reasons. A lazy CSP nonce is false until it has been read. A
    # literal in a template is marked safe although it may hold a quote, and `join` drops that mark, so that
    # `flatatt` escapes it.
    texts = {name: "".join([str(value), ""]) for name, value in values.items() if value is not None}
    return flatatt({name: text for name, text in texts.items() if text})
