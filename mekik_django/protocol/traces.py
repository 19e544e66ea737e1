"""How the trace of a tool call ends when the call was cut off (PROTOCOL.md §3).

mekik/1 has no status for a stopped call. So the status is `error`, and the extra key `stopped` tells clients
that the call itself did not fail.
"""

#: The call began, or may have, so it may have taken effect.
CUT_OFF = {"error": "the run was stopped before this call reported back", "stopped": "during"}
NOT_RUN = {"error": "not run: the run was stopped before this call began", "stopped": "before"}
