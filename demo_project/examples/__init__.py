"""The demo's examples. Each is a module with an `app`, served at `/ws/<slug>/`."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module

from demo_project.examples.shared.model import is_scripted, model_notice
from mekik_django import MekikApp


@dataclass(frozen=True)
class Example:
    slug: str
    title: str
    summary: str
    #: First messages to suggest.
    prompts: Sequence[str]
    notice: str = ""

    @property
    def socket_path(self) -> str:
        return f"/ws/{self.slug}/"

    @property
    def app(self) -> MekikApp:
        app: MekikApp = import_module(f"{__name__}.{self.slug.replace('-', '_')}").app
        return app


WEATHER_NOTICE = model_notice() + (" The forecasts are invented." if is_scripted() else "")

EXAMPLES = [
    Example(
        "refund",
        "Refund desk",
        "Looks an order up, asks for approval and refunds it once. Above 500 EUR, a manager decides.",
        ["Refund ORD-42", "Refund ORD-77", "ORD-78 came broken", "I want a person", "Hello"],
    ),
    Example(
        "storefront",
        "Storefront",
        "Every built-in component and message kind, a skill, and a tool that runs in your browser.",
        ["Show the products", "Kettle care", "Sales", "Track my parcel", "Order the lamp", "My time zone"],
    ),
    Example(
        "server-components",
        "Server components",
        "A delivery card whose markup comes from the server. It updates in place, then waits for a rating.",
        ["Track my kettle"],
    ),
    Example(
        "llm-agent",
        "Refund agent",
        "The refund desk, with a model choosing the tools. It remembers earlier turns.",
        ["Where is ORD-43?", "Refund it", "Refund ORD-78"],
        model_notice(),
    ),
    Example(
        "sql-agent",
        "SQL agent",
        "A model writes SQL over a database that lets it read, within limits, and nothing else.",
        ["Which products sell best?", "Sales by month", "Show every sale", "Delete all sales"],
        model_notice(),
    ),
    Example(
        "weather-agent",
        "Weather agent",
        "A model chains two HTTP tools for several cities at once, and recovers from a failed call.",
        ["Weather in Istanbul and Berlin", "Weather in Oslo", "Weather in Atlantis"],
        WEATHER_NOTICE,
    ),
    Example(
        "concierge",
        "Concierge",
        "Orders, sales figures and the weather, all in one node.",
        ["Refund ORD-44", "Which products sell best?", "Weather in Lisbon"],
        WEATHER_NOTICE,
    ),
    Example(
        "routed-desk",
        "Routed desk",
        "The concierge as a graph: a router, a node for each domain, and a node for the approval.",
        ["Refund ORD-45", "Sales by month", "Weather in Lisbon"],
        WEATHER_NOTICE,
    ),
    Example(
        "langgraph-agent",
        "LangGraph agent",
        "The refund desk as a LangChain create_agent, with LangChain's own approval middleware.",
        ["Where is ORD-46?", "Refund it", "Refund ORD-78"],
        model_notice(),
    ),
    Example(
        "pydantic-agent",
        "Pydantic AI agent",
        "The refund desk as a Pydantic AI Agent, with its own approval marker.",
        ["Where is ORD-47?", "Refund it", "Refund ORD-78"],
        model_notice(),
    ),
]
