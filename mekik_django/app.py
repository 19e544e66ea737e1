"""`MekikApp`: a graph and its options, shared by all of its doors."""

import logging
import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from functools import cache, cached_property, partial
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.template import TemplateDoesNotExist, engines
from django.template.backends.django import DjangoTemplates
from django.utils.module_loading import import_string

from mekik_django.auth import Authenticator
from mekik_django.backplane import default_backplane
from mekik_django.catalogs.components import Component, component_catalog
from mekik_django.catalogs.skills import skill_source
from mekik_django.conf import mekik_settings
from mekik_django.engine.app import App, Callback, mounted
from mekik_django.engine.ports import Backplane, Runtime, Storage
from mekik_django.engine.service import Desk
from mekik_django.ilmek import CompiledGraph
from mekik_django.integration.environment import environment
from mekik_django.protocol.wire import clean_id
from mekik_django.runtimes.ilmek import IlmekRuntime

logger = logging.getLogger("mekik_django")

MAX_NAME_LENGTH = 100

_last_mounted: dict[str, "MekikApp"] = {}


class MekikApp:
    """Serves one graph. docs/reference.md describes the options. Building one touches no database."""

    def __init__(
        self,
        graph: Any,
        *,
        name: str | None = None,
        input: Callback | None = None,
        reply: Callback | None = None,
        context: Callback | None = None,
        accept_client_meta: bool | Collection[str] | Callback = False,
        greeting: Any = None,
        authenticator: Authenticator | None = None,
        components: Iterable[Component | Mapping[str, Any]] = (),
        on_genui_event: Callback | None = None,
        client_tools: bool | Callback = False,
        skills: Any = None,
        client_skills: bool | Callback = False,
        recursion_limit: int = 25,
        storage: Storage | None = None,
        backplane: Backplane | None = None,
    ) -> None:
        runtime = _runtime_for(graph)
        self.graph = graph
        self.name = name or runtime.name
        self.authenticator = authenticator
        if not clean_id(self.name) or len(self.name) > MAX_NAME_LENGTH:
            raise ImproperlyConfigured(
                f"an app's name is 1 to {MAX_NAME_LENGTH} printable characters: {self.name!r}"
            )
        if isinstance(accept_client_meta, str):
            raise ImproperlyConfigured(f"accept_client_meta takes a list of keys: [{accept_client_meta!r}]")
        if recursion_limit < 1:
            raise ImproperlyConfigured(f"recursion_limit must be at least 1, not {recursion_limit}")
        components = list(components)
        try:
            # Templates cannot be loaded this early. The system checks read them.
            component_catalog(components, read=lambda name: name)
            source = skill_source(skills)
        except ValueError as error:
            raise ImproperlyConfigured(f"app {self.name!r}: {error}") from error
        self._components = cache(partial(component_catalog, components, _template_source))
        self._storage = storage
        self._backplane = backplane
        self._build: Callable[..., App] = partial(
            App,
            name=self.name,
            runtime=runtime,
            env=environment,
            input=input,
            reply=reply,
            context=context,
            accept_client_meta=accept_client_meta,
            greeting=greeting,
            components=self._components,
            on_genui_event=on_genui_event,
            client_tools=client_tools,
            skills=source,
            client_skills=client_skills,
            recursion_limit=recursion_limit,
        )

    def __repr__(self) -> str:
        return f"<MekikApp {self.name!r}>"

    def answer(self, conversation_id: str, answers: Mapping[str, Any], user: Any = None) -> bool:
        """Answer open interrupts, by id. A staff pause needs a `user` with its permission.

        Returns whether the run resumes; if not, the answers are kept until the others are in. Raises
        `NotFound`, `Busy`, `NotInterrupted`, `Forbidden` or `InvalidAnswer`, and then keeps nothing.
        """
        return self._desk.answer(conversation_id, answers, user)

    def post(self, conversation_id: str, message: Any) -> None:
        """Add a bot message without running the graph: a string, `{type, data}`, or a list of these."""
        self._desk.post(conversation_id, message)

    def send(self, conversation_id: str, text: str) -> None:
        """Start a turn as if the owner had typed `text`. It does not wait. Raises `Busy` or `Interrupted`."""
        self._desk.send(conversation_id, text)

    def abort(self, conversation_id: str) -> None:
        """Ask the running turn to stop, on whichever node it runs. Does nothing if none runs."""
        self._desk.abort(conversation_id)

    async def aanswer(self, conversation_id: str, answers: Mapping[str, Any], user: Any = None) -> bool:
        return await environment.run_sync(partial(self.answer, conversation_id, answers, user))

    async def apost(self, conversation_id: str, message: Any) -> None:
        await environment.run_sync(partial(self.post, conversation_id, message))

    async def asend(self, conversation_id: str, text: str) -> None:
        await environment.run_sync(partial(self.send, conversation_id, text))

    async def aabort(self, conversation_id: str) -> None:
        await environment.run_sync(partial(self.abort, conversation_id))

    @cached_property
    def _engine(self) -> App:
        """For this package's doors. It is built on first use, when Django is set up."""
        return self._build(
            storage=self._storage or default_storage(),
            backplane=self._backplane or default_backplane(mekik_settings().channel_layer),
        )

    @property
    def _desk(self) -> Desk:
        return Desk(self._engine.storage, environment, self.name)


def mount(app: MekikApp) -> None:
    """Record that this process has a door for the app, and so runs its waiting turns."""
    # daphne and uvicorn run no system checks. This does not raise, since tests mount rebuilt apps.
    if differ(app, _last_mounted.get(app.name, app)):
        logger.warning(
            "Two mounted apps are named %r, but differ in their graph or authenticator, so either may "
            "continue the other's turns. Give each a name= (mekik.E010).",
            app.name,
        )
    _last_mounted[app.name] = app
    mounted[app.name] = lambda: app._engine


def differ(app: MekikApp, other: MekikApp) -> bool:
    """Whether the two are too unlike to share a name, and with it their conversations."""
    return app.graph is not other.graph or app.authenticator != other.authenticator


def default_storage() -> Storage:
    storage: Storage = import_string("mekik_django.stores.storage.shared_storage")(mekik_settings().database)
    return storage


def _runtime_for(graph: Any) -> Runtime:
    if isinstance(graph, CompiledGraph):
        return IlmekRuntime(graph)
    # Whoever has a LangGraph graph has imported LangGraph, so nobody else pays for it.
    if (pregel := sys.modules.get("langgraph.pregel")) and isinstance(graph, pregel.Pregel):
        runtime: Runtime = import_string("mekik_django.langgraph.runtime.LangGraphRuntime")(graph)
        return runtime
    hint = " Call .compile() on it." if hasattr(graph, "compile") else ""
    raise ImproperlyConfigured(
        f"graph= takes a compiled ilmek or LangGraph graph, not {type(graph).__name__}.{hint}"
    )


def _template_source(name: str) -> str:
    """A file from the template folders, unparsed: a component's markup is not in Django's syntax."""
    for engine in engines.all():
        if isinstance(engine, DjangoTemplates):
            for loader in engine.engine.template_loaders:
                for origin in loader.get_template_sources(name):
                    with suppress(TemplateDoesNotExist):
                        return str(loader.get_contents(origin))  # type: ignore[attr-defined]
    raise ImproperlyConfigured(f"no template folder has the component file {name!r}")
