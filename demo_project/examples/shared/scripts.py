"""Stand-ins for the model's decisions. Like a model, each sees only the messages and answers one round."""

import json
import re
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage, ToolMessage

from demo_project.examples.shared import mentions
from mekik_django.testing import ScriptedChatModel

Messages = Sequence[BaseMessage]

call = ScriptedChatModel.call

TOPICS = {
    "orders": r"\bord|refund",
    "sales": r"\b(sales?|sell|sold|revenue|products?)\b",
    "weather": r"weather|forecast",
}
QUERIES = {
    r"delete|drop|remove": ("Deleted sales", "DELETE FROM sales"),
    r"month": (
        "Sales by month",
        "SELECT substr(day, 1, 7) AS month, SUM(units) AS units, ROUND(SUM(units * price), 2) AS revenue_eur"
        " FROM sales JOIN products ON products.id = product_id GROUP BY 1 ORDER BY 1",
    ),
    r"\b(all|every)\b": ("All sales", "SELECT day, product_id, units FROM sales"),
    r"best|top|revenue": (
        "Revenue by product",
        "SELECT name AS product, ROUND(SUM(units * price), 2) AS revenue_eur"
        " FROM sales JOIN products ON products.id = product_id GROUP BY 1 ORDER BY 2 DESC",
    ),
}


def orders(messages: Messages, refund_tool: str = "refund_order") -> Any:
    text, results = this_turn(messages)
    if not results:
        named = mentions.orders_in(text)
        if not named and re.search(r"\b(it|them|both)\b", text, re.IGNORECASE):
            # "Refund it" follows on from the latest message that named an order.
            said = [message.text for message in reversed(messages) if isinstance(message, HumanMessage)]
            named = next(filter(None, map(mentions.orders_in, said)), [])
        if len(named) > 1:
            return mentions.which_one(named)
        return (
            ["Let me look that up.", call("get_order", order_id=named[0])] if named else call("list_orders")
        )
    last = results[-1]
    if last.status == "error":
        return f"Nothing was refunded. {reason(last)}"
    # If an approver edited the call, a note that says so comes before the result.
    found = json.loads(last.text.splitlines()[-1])
    if last.name == "list_orders":
        return f"I can look up or refund these orders: {', '.join(found)}." if found else "No order is open."
    if last.name == "refund_order":
        return f"Done. I've refunded **{found['amount']} {found['currency']}**."
    if last.name != "get_order":
        return "I've passed it on for approval."
    status = f"{found['id']} ({found['item']}) has been {found['status']}."
    if not mentions.speaks_of_a_refund(text) or found["status"] == "refunded":
        return status
    if mentions.may_not_want_a_refund(text):
        return f"{status} {mentions.whether_to_refund(found['id'])}"
    return call(refund_tool, order_id=found["id"])


def sales(messages: Messages) -> Any:
    text, results = this_turn(messages)
    query = next((query for words, query in QUERIES.items() if re.search(words, text, re.IGNORECASE)), None)
    if query is None:
        return "Ask me for the best-selling products, or for sales by month."
    if not results:
        return call("describe_schema")
    last = results[-1]
    if last.name == "describe_schema":
        return call("run_query", title=query[0], sql=query[1])
    if last.status == "error":
        return f"I can only read this database. {reason(last)}"
    table = json.loads(last.text)
    if table["has_more_rows"]:
        return f"These are the first {len(table['rows'])} rows. Ask something narrower to see the rest."
    best = max(table["rows"], key=lambda row: row[-1])
    return f"**{best[0]}** leads, with €{best[-1]:,.2f} in revenue."


def weather(messages: Messages) -> Any:
    text, results = this_turn(messages)
    if not results:
        places = re.search(r"\b(?:in|for) ([^?.!]+)", text, re.IGNORECASE)
        names = re.split(r",\s*(?:and )?| and ", places[1].strip()) if places else []
        return [call("find_city", name=name) for name in names] or "Ask me for the weather in a city."
    cities = [json.loads(r.text) for r in results if r.name == "find_city" and r.status == "success"]
    tries = [result for result in results if result.name == "get_forecast"]
    cards = [json.loads(result.text) for result in tries if result.status == "success"]
    missing = [city for city in cities if city["name"] not in (card["city"] for card in cards)]
    if missing and len(tries) <= len(cities):
        calls = [call("get_forecast", city=city.pop("name"), **city) for city in missing]
        return ["That failed, so I'll try once more.", *calls] if tries else calls
    lines = [f"{place(card)}: {card['condition'].lower()}, {card['temperature']:g} °C." for card in cards]
    lines += [reason(result) for result in results if result.name == "find_city" and result.status == "error"]
    return " ".join(lines + [f"I got no forecast for {city['name']}." for city in missing])


def place(card: dict[str, Any]) -> str:
    return ", ".join(filter(None, [card["city"], card["country"]]))


def concierge(messages: Messages) -> Any:
    scripts: dict[str, Any] = {"orders": orders, "sales": sales, "weather": weather}
    return scripts.get(topic(messages), small_talk)(messages)


def small_talk(messages: Messages) -> str:
    return "I can help with orders, sales figures and the weather."


def topic(messages: Messages) -> str:
    text = this_turn(messages)[0]
    return next((name for name, words in TOPICS.items() if re.search(words, text, re.IGNORECASE)), "other")


def this_turn(messages: Messages) -> tuple[str, list[ToolMessage]]:
    """The user's latest message, and the tool results since."""
    start = max(index for index, message in enumerate(messages) if isinstance(message, HumanMessage))
    return messages[start].text, [message for message in messages[start:] if isinstance(message, ToolMessage)]


def reason(result: ToolMessage) -> str:
    """A failure's text, without the parts that are addressed to the model."""
    return "It was not approved." if "not approved" in result.text else result.text.partition(": ")[2]
