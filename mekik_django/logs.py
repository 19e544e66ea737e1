"""For `LOGGING`: a filter that puts the app, the conversation and the turn on your own loggers' records."""

from mekik_django.engine.logs import ConversationFilter

__all__ = ["ConversationFilter"]
