"""Every command that a conversation takes, for every door, the admin and `MekikApp`.

A command checks what needs users' code, such as a permission or a form, and then commits a function from
`rules/`. That function checks the conversation's state again, under its lock.
"""

from mekik_django.engine.rules.inputs import When
from mekik_django.engine.service.customer import CustomerCommands
from mekik_django.engine.service.server import ServerCommands
from mekik_django.engine.service.shared import Snapshot, require_complete, user_message

__all__ = ["Service", "Snapshot", "When", "require_complete", "user_message"]


class Service(CustomerCommands, ServerCommands):
    """One app's commands, as they come through one door."""
