"""What `MekikApp`'s server-side calls raise. Each has the wire's `code` and a `message`.

Refusal
    NotFound          no such conversation in this app
    Busy              a turn is running, or someone else holds the conversation
    Interrupted       a pause is open, so no new turn can start
    NotInterrupted    no such pause is open, or it is already answered
    Forbidden         the user may not answer this pause, or the owner has been deactivated
    InvalidAnswer     the pause or its form refused the answer; see `errors`
    RateLimited       too many messages, events or timers wait in the conversation
    OverBudget        the owner has used all the tokens that the app's budget allows for now
    BadRequest        the arguments make no sense
    Unauthorized      for an authenticator to raise, with a reason for the client
"""

from mekik_django.protocol.errors import (
    BadRequest,
    Busy,
    Forbidden,
    Interrupted,
    InvalidAnswer,
    NotFound,
    NotInterrupted,
    OverBudget,
    RateLimited,
    Refusal,
    Unauthorized,
)

__all__ = [
    "BadRequest",
    "Busy",
    "Forbidden",
    "Interrupted",
    "InvalidAnswer",
    "NotFound",
    "NotInterrupted",
    "OverBudget",
    "RateLimited",
    "Refusal",
    "Unauthorized",
]
