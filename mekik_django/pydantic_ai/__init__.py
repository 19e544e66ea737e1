"""Serving a Pydantic AI `Agent`. docs/frameworks.md shows how."""
