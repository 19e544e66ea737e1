"""Serving an `Agent` of the OpenAI Agents SDK. docs/frameworks.md shows how."""
