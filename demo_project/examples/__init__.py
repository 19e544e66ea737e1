"""The demo's examples. Each is a module with an `app`, served at `/ws/<slug>/`."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module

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


EXAMPLES = [
    Example(
        "refund",
        "Refund desk",
        "Looks an order up, asks for approval and refunds it once. Above 500 EUR, a manager decides.",
        ["Refund ORD-42", "Refund ORD-77", "Hello"],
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
]
