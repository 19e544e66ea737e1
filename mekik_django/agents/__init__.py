"""Let a chat model choose tools, inside a node that can pause and replay. docs/agents.md is the manual."""

from importlib.util import find_spec

if find_spec("langchain_core") is None:
    raise ImportError("mekik_django.agents needs langchain-core: pip install 'mekik-django[agents]'")

from mekik_django.agent_core.endings import IncompleteReply
from mekik_django.agents.calls import call_tool
from mekik_django.agents.loop import AgentResult, run_agent
from mekik_django.agents.memory import Memory, recall
from mekik_django.agents.model import ask_model
from mekik_django.agents.routing import route
from mekik_django.agents.toolbox import Toolbox, open_toolbox
from mekik_django.agents.tools import Tool
from mekik_django.approvals import Approval
from mekik_django.approvals.policy import Policy

__all__ = [
    "AgentResult",
    "Approval",
    "IncompleteReply",
    "Memory",
    "Policy",
    "Tool",
    "Toolbox",
    "ask_model",
    "call_tool",
    "open_toolbox",
    "recall",
    "route",
    "run_agent",
]
