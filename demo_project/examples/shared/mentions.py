"""What a message says about orders, for the examples that read it with patterns in place of a model.

A pattern cannot understand a sentence. So when a message could mean anything other than "refund this one
order", these examples ask the customer what they want.
"""

import re

# "ORD-42", "ord 42", and the second number of "ORD-42 and 43".
_ANOTHER = r"(?:, ?| ?[&/] ?|,? (?:and|or) )\d{2,12}\b(?![.,]\d| ?(?:€|%|eur|day))"
_ORDERS = re.compile(rf"\bORD[\s-]*\d{{1,12}}\b(?:{_ANOTHER})*", re.I)
_REFUND = re.compile(r"\brefund|\bmoney back\b", re.I)
_CLAUSE_END = re.compile(r"[.,;:!?\n]|\b(?:and|as|because|but|since)\b", re.I)
_REFUSAL = re.compile(
    r"n['’`´]t\b|\b(?:no|not|never|dont|without|instead|rather|cancel|stop|keep|hold)\b", re.I
)
_ENQUIRY = re.compile(r"\s*(?:did|has|have|how|if|is|was|what|when|where|why)\b", re.I)


def orders_in(text: str) -> list[str]:
    """The ids of the orders that the text names, each once."""
    numbers = re.findall(r"\d+", " ".join(_ORDERS.findall(text)))
    return [f"ORD-{number}" for number in dict.fromkeys(numbers)]


def speaks_of_a_refund(text: str) -> bool:
    return bool(_REFUND.search(text))


def may_not_want_a_refund(text: str) -> bool:
    """True of "don't refund it" and "where is ORD-42?", but not of "refund ORD-42, it doesn't work"."""
    clauses = _CLAUSE_END.split(text)
    relevant = [clause for clause in clauses if speaks_of_a_refund(clause)] or clauses
    return any(_REFUSAL.search(clause) or _ENQUIRY.match(clause) for clause in relevant)


def which_one(order_ids: list[str]) -> str:
    named = f"{', '.join(order_ids[:-1])} and {order_ids[-1]}"
    return (
        f"You named {named}, and I take one order at a time. Which one comes first? "
        f"Say “refund {order_ids[0]}”, or “where is {order_ids[0]}?”"
    )


def whether_to_refund(order_id: str) -> str:
    return f"I haven't started a refund. Do you want one? If so, say “refund {order_id}”."
