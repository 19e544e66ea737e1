"""What is shown of a tool's calls, who must approve them, and which kind of step runs them."""

import json
import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Self

from django.core.exceptions import ImproperlyConfigured

from mekik_django.approvals.approval import Approval, Rule
from mekik_django.protocol.wire import to_wire

REDACTED = "«redacted»"
_BEFORE_JSON = re.compile(r"^(?=[{\[])", re.MULTILINE)


@dataclass(frozen=True, kw_only=True)
class Policy:
    """The rules for one tool. The step modes are those of `ctx.step`."""

    show: bool = True
    #: Keys whose values no client sees, at any depth.
    redact: Collection[str] = ()
    #: A function takes the tool's arguments by name, and returns `True`, `False` or an `Approval`.
    approve: bool | Approval | Callable[..., Any] = False
    atomic: bool = False
    at_most_once: bool = False
    cancellable: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.redact, str):
            raise TypeError(f"redact takes a list of names: [{self.redact!r}]")
        if not isinstance(self.approve, bool | Approval) and not callable(self.approve):
            raise TypeError(f"approve takes a bool, an Approval or a function, not {self.approve!r}")


@dataclass(frozen=True)
class Policies:
    """What `with_approvals` was given for an agent's tools: by name, and under `"*"` for the others."""

    by_name: Mapping[str, Policy] = field(default_factory=dict)
    #: The names in `by_name` that matched no tool. They are allowed only for an agent that finds more tools
    #: as it runs.
    unseen: frozenset[str] = frozenset()

    @classmethod
    def checked(
        cls, given: Mapping[str, Rule | Policy], tools: Collection[str], *, may_find_more: bool
    ) -> Self:
        for name, rule in given.items():
            if not isinstance(rule, Approval | Policy) and not callable(rule):
                raise ImproperlyConfigured(
                    f"the rule for {name!r} must be an Approval, a function or a Policy, not {rule!r}"
                )
        unseen = frozenset(given) - {"*", *tools}
        # With a misspelt name the real tool would have no rule, and the customer could approve its calls.
        if unseen and not may_find_more:
            raise ImproperlyConfigured(
                f"the agent has no tool {min(unseen)!r}, only {sorted(tools)}; '*' means any"
            )
        policies = {name: p if isinstance(p, Policy) else Policy(approve=p) for name, p in given.items()}
        return cls(policies, unseen)

    def __or__(self, later: "Policies") -> "Policies":
        """A later policy replaces one of the same name, but keeps its approval unless it has another."""
        by_name = dict(self.by_name)
        for name, policy in later.by_name.items():
            keeps = policy.approve is False and name in by_name
            by_name[name] = replace(policy, approve=by_name[name].approve) if keeps else policy
        return Policies(by_name, self.unseen | later.unseen)

    def of(self, tool: str) -> Policy:
        return self.by_name.get(tool) or self.by_name.get("*") or Policy()

    def rule_for(self, tool: str, *, is_marked: bool) -> Rule | bool:
        """The approval rule for a call of `tool`, or `False` if it has none.

        A call `is_marked` if the framework's own marker, such as `requires_approval=True`, holds it. The rule
        under `"*"` applies only to such calls.
        """
        for name in (tool, "*") if is_marked else (tool,):
            if name in self.by_name and self.by_name[name].approve is not False:
                return self.by_name[name].approve
        if is_marked and self.unseen and tool not in self.by_name:
            raise ImproperlyConfigured(
                f"{tool!r} needs approval and has no rule, while {min(self.unseen)!r} may be misspelt: give "
                "with_approvals a rule for it, or for '*'"
            )
        return False


def redacted(value: Any, names: Collection[str]) -> Any:
    """The wire form of `value`, with the values of these keys hidden."""
    return _hide(to_wire(value), names) if names else to_wire(value)


def _hide(value: Any, names: Collection[str]) -> Any:
    if isinstance(value, dict):
        return {key: REDACTED if key in names else _hide(item, names) for key, item in value.items()}
    if isinstance(value, list):
        return [_hide(item, names) for item in value]
    return _hide_in_text(value, names) if isinstance(value, str) else value


def _hide_in_text(text: str, names: Collection[str]) -> str:
    """Hide the keys in JSON that is inside a text.

    Many tools return their JSON as text. The parts of a remote answer are joined into one text, each on a new
    line, so JSON is also looked for at the start of every line.
    """
    if text.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return json.dumps(_hide(json.loads(text), names), ensure_ascii=False)
    return "".join(_hide_in_part(part, names) for part in _BEFORE_JSON.split(text))


def _hide_in_part(part: str, names: Collection[str]) -> str:
    """The part stays as it is, unless it begins with JSON that has something to hide."""
    text = part.lstrip()
    if text.startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            value, end = json.JSONDecoder().raw_decode(text)
            if (hidden := _hide(value, names)) != value:
                return part.removesuffix(text) + json.dumps(hidden, ensure_ascii=False) + text[end:]
    return part
