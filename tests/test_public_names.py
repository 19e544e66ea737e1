"""What a release has offered stays. Add to these lists deliberately, and never take from them."""

import ast
import inspect
import re
from importlib import import_module
from pathlib import Path

import pytest
from django.core.management import get_commands

from mekik_django import MekikApp
from mekik_django.conf import KEYS
from mekik_django.templatetags.mekik import register

ROOT = Path(__file__).parent.parent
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
#: Of these modules' `__all__`, only the names here are public.
PARTLY_PUBLIC = {"mekik_django.ilmek.codec": "simplify"}
#: These are read and not imported, because their extra cannot be installed beside the others.
NOT_INSTALLED = {"mekik_django.semantic_kernel": "add_filter"}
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
TEMPLATE_TAGS = "mekik_chat"


@pytest.mark.parametrize("name", NAMES)
def test_a_public_modules_names(name):
    module = import_module(name)
    assert sorted(module.__all__) == NAMES[name].split()
    assert [each for each in module.__all__ if not hasattr(module, each)] == []


@pytest.mark.parametrize("name", PARTLY_PUBLIC)
def test_a_partly_public_modules_names(name):
    module = import_module(name)
    assert [each for each in PARTLY_PUBLIC[name].split() if not hasattr(module, each)] == []


@pytest.mark.parametrize("name", NOT_INSTALLED)
def test_the_names_of_a_module_whose_extra_is_not_installed(name):
    body = ast.parse(ROOT.joinpath(*name.split(".")).with_suffix(".py").read_text(encoding="utf-8")).body
    assigned = {ast.unparse(node.targets[0]): node.value for node in body if isinstance(node, ast.Assign)}
    names = NOT_INSTALLED[name].split()
    assert sorted(ast.literal_eval(assigned["__all__"])) == names
    assert set(names) <= {getattr(node, "name", None) for node in body}


def test_the_apps_options_and_methods():
    assert list(inspect.signature(MekikApp).parameters) == APP_OPTIONS.split()
    assert [name for name in dir(MekikApp) if not name.startswith("_")] == APP_METHODS.split()


def test_the_settings_and_commands():
    assert set(KEYS) == set(SETTINGS.split())
    assert sorted(name for name, app in get_commands().items() if app == "mekik_django") == COMMANDS.split()


def test_the_template_tags():
    assert sorted(register.tags) == TEMPLATE_TAGS.split()


def names_in(text):
    """The dotted path of each of our names that a page imports or mentions."""
    for module, names in re.findall(r"from (mekik_django[\w.]*) import (\([^)]*\)|[\w, ]+)", text):
        yield from (f"{module}.{name}" for name in re.findall(r"\w+", re.sub(r" as \w+|#.*", "", names)))
    for path in re.findall(r"\bmekik_django(?:\.\w+)+", text):
        if not re.fullmatch(r"mekik_django\.(add|change|delete|view)_\w+", path):  # A model's permission.
            yield path
    for name in re.findall(r"(?<![\w./-])mekik((?:\.\w+)+)\(", text):
        yield f"mekik_django.mekik{name}"


def is_pinned(path):
    """Whether it is a public module, or begins with a public name of one."""
    pinned = NAMES | PARTLY_PUBLIC | NOT_INSTALLED
    module = max((module for module in pinned if f"{path}.".startswith(f"{module}.")), key=len)
    return path == module or path.removeprefix(f"{module}.").partition(".")[0] in pinned[module].split()


def test_the_manual_offers_only_names_that_are_pinned_here():
    pages = [ROOT / "README.md", ROOT / "PROTOCOL.md", *(ROOT / "docs").rglob("*.md")]
    offered = {(page.name, path) for page in pages for path in names_in(page.read_text(encoding="utf-8"))}
    assert "mekik_django.mekik.decide" in {path for _, path in offered}
    assert sorted((page, path) for page, path in offered if not is_pinned(path)) == []


@pytest.mark.parametrize(
    "text",
    [
        "from mekik_django.engine.service import Service",
        "from mekik_django.agents import (\n    Tool,\n    loop,\n)",
        "`mekik_django.ilmek.codec.dumps`",
        "await mekik.genui.spinner(ctx)",
    ],
)
def test_a_private_name_in_the_manual_would_be_found(text):
    assert not all(map(is_pinned, names_in(text)))
