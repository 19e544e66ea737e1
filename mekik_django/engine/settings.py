"""What a deployment can tune. Each field is a key of the `MEKIK` setting, in capitals."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class Settings:
    database: str = "default"
    channel_layer: str | None = "default"
    lease_seconds: float = 15
    poll_seconds: float = 0.5
    shutdown_seconds: float = 10
    query_seconds: float = 10
    threads: int = 64
    join_deltas: bool = True
    keep_checkpoints: bool = False
    keep_decisions: bool = False
    strict_answers: bool = False
    staff_tenants: str | None = None
    event_handlers: Sequence[str] = ()
    recheck_seconds: float = 60
    recheck_tokens: bool = False
    max_frame_bytes: int = 900_000
    max_depth: int = 64
    frames_per_second: int | None = 1000
    turns_per_minute: int | Literal["auto"] | None = "auto"
    conversations_per_minute: int | Literal["auto"] | None = "auto"
    uploads_per_minute: int | Literal["auto"] | None = "auto"
    turns_per_caller: int | Literal["auto"] | None = "auto"
    turns_per_process: int | None = 1000
    sockets_per_conversation: int | None = 100
    first_frame_seconds: float = 60
    stall_seconds: float = 30
    max_turn_seconds: float | None = 1800
