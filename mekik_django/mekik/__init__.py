"""What a graph's nodes call to show things, run tools, ask people and use skills."""

from mekik_django.catalogs.components import Component, ComponentType, Mount
from mekik_django.catalogs.skill_files import SkillError
from mekik_django.catalogs.skills import Skill, SkillSource
from mekik_django.engine.app import ComponentEvent, ConversationInfo, TurnInfo
from mekik_django.engine.errors import UserError
from mekik_django.engine.rules.answers import is_approved
from mekik_django.ilmek import idempotency_key
from mekik_django.mekik import genui, messages
from mekik_django.mekik.asking import action
from mekik_django.mekik.context import Context, get_context, user
from mekik_django.mekik.conversation import files, hand_off, history
from mekik_django.mekik.decisions import Decision, decide
from mekik_django.mekik.output import MessageType, event, message, mount, stream_text, text, ui
from mekik_django.mekik.pauses import approve, ask, choose, on_event
from mekik_django.mekik.skill_use import (
    aload_skill,
    askill_resource,
    askills,
    askills_prompt,
    load_skill,
    skill_resource,
    skills,
    skills_prompt,
)
from mekik_django.mekik.tool_calls import ClientToolError, call_client_tool, client_tools, tool
from mekik_django.mekik.waits import sleep, wait_for
from mekik_django.protocol.attachments import Attachment
from mekik_django.protocol.history import Said

__all__ = [
    "Attachment",
    "ClientToolError",
    "Component",
    "ComponentEvent",
    "ComponentType",
    "Context",
    "ConversationInfo",
    "Decision",
    "MessageType",
    "Mount",
    "Said",
    "Skill",
    "SkillError",
    "SkillSource",
    "TurnInfo",
    "UserError",
    "action",
    "aload_skill",
    "approve",
    "ask",
    "askill_resource",
    "askills",
    "askills_prompt",
    "call_client_tool",
    "choose",
    "client_tools",
    "decide",
    "event",
    "files",
    "genui",
    "get_context",
    "hand_off",
    "history",
    "idempotency_key",
    "is_approved",
    "load_skill",
    "message",
    "messages",
    "mount",
    "on_event",
    "skill_resource",
    "skills",
    "skills_prompt",
    "sleep",
    "stream_text",
    "text",
    "tool",
    "ui",
    "user",
    "wait_for",
]
