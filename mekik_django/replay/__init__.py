"""Replays conformance files (conformance/README.md) against this implementation."""
