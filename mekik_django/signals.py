"""Signals, sent after the commit that they report. docs/events.md lists their arguments.

The sender is `MekikApp`. A receiver may use the ORM, and its exceptions are logged and change nothing.
"""

from django.dispatch import Signal

__all__ = ["conversation_started", "interrupt_opened", "interrupt_resolved", "survey_received", "turn_ended"]

conversation_started = Signal()
turn_ended = Signal()
interrupt_opened = Signal()
interrupt_resolved = Signal()
survey_received = Signal()
