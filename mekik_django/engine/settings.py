"""What a deployment can tune. Each field is a key of the `MEKIK` setting, in capitals."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Settings:
    database: str = "default"
    channel_layer: str | None = "default"
    lease_seconds: float = 15
    poll_seconds: float = 0.5
    shutdown_seconds: float = 10
    threads: int = 64
    join_deltas: bool = True
    keep_checkpoints: bool = False
    recheck_seconds: float = 60
    recheck_tokens: bool = False
    max_turn_seconds: float | None = 1800
