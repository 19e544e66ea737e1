"""Serving LangGraph graphs. docs/langgraph.md shows how."""

try:
    from mekik_django.langgraph.approvals import ApprovalRule, with_approvals
    from mekik_django.langgraph.context import Context, get_context
    from mekik_django.langgraph.saver import DjangoSaver
except ModuleNotFoundError as error:
    raise ImportError(f"{error}: pip install 'mekik-django[langgraph]'") from error

__all__ = ["ApprovalRule", "Context", "DjangoSaver", "get_context", "with_approvals"]
