"""Limiting the tokens that each owner may use. What they did use is in the model `TokenUsage`."""

from mekik_django.engine.budget import Budget
from mekik_django.engine.errors import BudgetSpent

__all__ = ["Budget", "BudgetSpent"]
