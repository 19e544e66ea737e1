"""The Agent Card. One card serves A2A 0.3 and 1.0, since a client ignores the other version's fields."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from mekik_django.doors.door import Json
from mekik_django.doors.rpc import without_none


@dataclass(frozen=True)
class Security:
    #: The ways to authenticate, by name, in OpenAPI's shape, which 0.3 uses too. A caller needs only one.
    schemes: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    optional: bool = False


@dataclass(frozen=True)
class Card:
    name: str
    description: str | None
    version: str
    versions: Sequence[str]
    streaming: bool
    pushes: bool = False

    def render(self, url: str, skills: Sequence[Json], security: Security) -> Json:
        description = self.description or f"The {self.name} agent, served by mekik."
        chat = {"id": "chat", "name": self.name, "description": description, "tags": ["chat"]}
        card: Json = {
            "name": self.name,
            "description": description,
            "version": self.version,
            "capabilities": {"streaming": self.streaming, "pushNotifications": self.pushes},
            "defaultInputModes": ["text/plain"],
            "defaultOutputModes": ["text/plain"],
            "skills": [chat, *map(_skill, skills)],
        }
        if "0.3" in self.versions:
            card |= {"protocolVersion": "0.3.0", "url": url, "preferredTransport": "JSONRPC"}
            card["capabilities"]["stateTransitionHistory"] = False
        if "1.0" in self.versions:
            card["supportedInterfaces"] = [
                {"url": url, "protocolBinding": "JSONRPC", "protocolVersion": version}
                for version in self.versions
            ]
        return card | (self._security(security) if security.schemes else {})

    def _security(self, security: Security) -> Json:
        old, new = "0.3" in self.versions, "1.0" in self.versions
        anonymous: list[Json] = [{}] if security.optional else []
        return without_none(
            securitySchemes={
                name: {**(scheme if old else {}), **(_scheme_1_0(scheme) if new else {})}
                for name, scheme in security.schemes.items()
            },
            security=[{name: []} for name in security.schemes] + anonymous if old else None,
            securityRequirements=(
                [{"schemes": {name: {"list": []}}} for name in security.schemes] + anonymous if new else None
            ),
        )


def _skill(skill: Json) -> Json:
    name = skill["name"]
    return {"id": name, "name": name, "description": skill["description"], "tags": skill.get("tags", [])}


SCHEME_TYPES = {
    "http": "httpAuthSecurityScheme",
    "apiKey": "apiKeySecurityScheme",
    "oauth2": "oauth2SecurityScheme",
    "openIdConnect": "openIdConnectSecurityScheme",
    "mutualTLS": "mtlsSecurityScheme",
}


def _scheme_1_0(scheme: Mapping[str, Any]) -> Json:
    fields = {"location" if key == "in" else key: value for key, value in scheme.items() if key != "type"}
    return {SCHEME_TYPES[scheme["type"]]: fields}
