"""What a release has offered stays. Add to these lists deliberately, and never take from them."""

import inspect
from importlib import import_module

import pytest
from django.core.management import get_commands

from mekik_django import MekikApp
from mekik_django.conf import KEYS

NAMES = {
    "mekik_django": """
        MekikApp mekik
    """,
    "mekik_django.mekik": """
        Attachment ClientToolError Component ComponentEvent ComponentType Context ConversationInfo Decision
        MessageType Mount Said Skill SkillError SkillSource TurnInfo UserError action aload_skill approve ask
        askill_resource askills askills_prompt call_client_tool choose client_tools decide event files genui
        get_context hand_off history idempotency_key is_approved load_skill message messages mount on_event
        skill_resource skills skills_prompt sleep stream_text text tool ui user wait_for
    """,
    "mekik_django.mekik.genui": """
        alert card chart date_picker form image_gallery list progress quick_replies rating steps table
        text
    """,
    "mekik_django.mekik.messages": """
        buttons card carousel file image quick_reply text video
    """,
    "mekik_django.ilmek": """
        Abort Checkpoint Checkpointer Command CompiledGraph Context END Entry Event Graph GraphChanged
        IlmekError InMemoryCheckpointer InvalidGraph InvalidStep InvalidUpdate JournalMismatch
        NodeExited OrderRefused Pause Proceed RecursionLimitError Result Resume Retry START Send Start
        StepInDoubt Unstorable channel from_document idempotency_key to_document
    """,
    "mekik_django.ilmek.channel": """
        Channel append last_write merge reduce
    """,
    "mekik_django.consumers": """
        MekikConsumer
    """,
    "mekik_django.approvals": """
        Approval Policy with_approvals
    """,
    "mekik_django.auth": """
        Authenticator Credential DrfAuthenticator Identity require_login
    """,
    "mekik_django.exceptions": """
        BadRequest Busy Forbidden Interrupted InvalidAnswer NotFound NotInterrupted OverBudget RateLimited
        Refusal Unauthorized
    """,
    "mekik_django.events": """
        Event
    """,
    "mekik_django.signals": """
        conversation_started interrupt_opened interrupt_resolved survey_received turn_ended
    """,
    "mekik_django.api": """
        conversation_urls
    """,
    "mekik_django.admin": """
        A2aTaskAdmin ConversationAdmin InterruptAdmin OutboxEntryAdmin
    """,
    "mekik_django.models": """
        A2aTask Attachment Checkpoint CheckpointPiece Conversation FrameBatch Interrupt JournalEntry
        LangGraphCheckpoint LangGraphItem LangGraphWrite MailboxEntry OutboxEntry TokenUsage Turn Vote
    """,
    "mekik_django.stores": """
        InMemoryStorage OrmStorage
    """,
    "mekik_django.backplane": """
        ChannelLayerBackplane
    """,
    "mekik_django.lifespan": """
        lifespan
    """,
    "mekik_django.health": """
        health
    """,
    "mekik_django.logs": """
        ConversationFilter
    """,
    "mekik_django.usage": """
        Budget BudgetSpent
    """,
    "mekik_django.uploads": """
        Uploads upload_urls
    """,
    "mekik_django.a2a": """
        File Message a2a_urls artifact messages reject reply_as_message
    """,
    "mekik_django.agui": """
        agui_urls
    """,
    "mekik_django.ai_sdk": """
        ai_sdk_urls
    """,
    "mekik_django.mcp": """
        mcp_urls
    """,
    "mekik_django.agents": """
        AgentResult Approval IncompleteReply Memory Policy Tool Toolbox ask_model call_tool open_toolbox
        recall route run_agent
    """,
    "mekik_django.agents.mcp": """
        McpServer
    """,
    "mekik_django.agents.a2a": """
        a2a_agent
    """,
    "mekik_django.langgraph": """
        ApprovalRule Context DjangoSaver DjangoStore get_context user_id_of with_approvals
    """,
    "mekik_django.testing": """
        AsyncChat Chat Pending ScriptedChatModel Turn
    """,
}
APP_OPTIONS = """
    graph name input reply context accept_client_meta greeting authenticator components on_genui_event
    client_tools skills client_skills recursion_limit storage backplane when_busy budget uploads
"""
APP_METHODS = """
    aabort aanswer abort acancel adeliver ahand_back answer apost asend astart atake_over awithdraw cancel
    deliver hand_back post send start take_over withdraw
"""
SETTINGS = """
    DATABASE CHANNEL_LAYER LEASE_SECONDS POLL_SECONDS SHUTDOWN_SECONDS THREADS JOIN_DELTAS
    KEEP_CHECKPOINTS RECHECK_SECONDS RECHECK_TOKENS MAX_FRAME_BYTES MAX_DEPTH FRAMES_PER_SECOND
    TURNS_PER_MINUTE CONVERSATIONS_PER_MINUTE SOCKETS_PER_CONVERSATION FIRST_FRAME_SECONDS STALL_SECONDS
    MAX_TURN_SECONDS KEEP_DECISIONS STRICT_ANSWERS STAFF_TENANTS EVENT_HANDLERS QUERY_SECONDS
    TURNS_PER_CALLER TURNS_PER_PROCESS UPLOADS_PER_MINUTE
"""
COMMANDS = "mekik_check_paused mekik_export mekik_prune mekik_replay_fixtures mekik_worker"


@pytest.mark.parametrize("name", NAMES)
def test_a_public_modules_names(name):
    module = import_module(name)
    assert sorted(module.__all__) == NAMES[name].split()
    assert [each for each in module.__all__ if not hasattr(module, each)] == []


def test_the_apps_options_and_methods():
    assert list(inspect.signature(MekikApp).parameters) == APP_OPTIONS.split()
    assert [name for name in dir(MekikApp) if not name.startswith("_")] == APP_METHODS.split()


def test_the_settings_and_commands():
    assert set(KEYS) == set(SETTINGS.split())
    assert sorted(name for name, app in get_commands().items() if app == "mekik_django") == COMMANDS.split()
