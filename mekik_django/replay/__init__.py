"""Replays conformance files (conformance/README.md) against this implementation.

Each kind of file has a module with `recognises(document)` and `replay(document)`, listed in `files.KINDS`.
"""
