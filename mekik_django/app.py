"""`MekikApp`: a graph and its options, shared by all of its doors."""

import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache, partial, wraps
from typing import Any, Concatenate, ParamSpec

from django.core.exceptions import ImproperlyConfigured
from django.template import TemplateDoesNotExist, engines
from django.template.backends.django import DjangoTemplates

from mekik_django.auth import Authenticator
from mekik_django.catalogs.components import component_catalog
from mekik_django.catalogs.skills import skill_source
from mekik_django.engine.app import App, Options
from mekik_django.engine.service import Service
from mekik_django.engine.worker.serving import mounted
from mekik_django.integration.environment import DjangoEnvironment
from mekik_django.protocol.wire import clean_id
from mekik_django.runtimes.registry import runtime_for

logger = logging.getLogger("mekik_django")

MAX_NAME_LENGTH = 100

P = ParamSpec("P")

_last_mounted: dict[str, "MekikApp"] = {}


def _with_signature_of(model: Callable[P, object]) -> Callable[[Any], Callable[Concatenate[Any, P], None]]:
    """Show type checkers and `help()` the parameters of the class to which an `__init__` passes its own."""
    model.__init__.__qualname__ = "MekikApp"  # Python names it in the error for a wrong argument.
    return wraps(model.__init__, assigned=())


class MekikApp:
    """Serves one graph. docs/reference.md describes the options. Building one touches no database."""

    @_with_signature_of(Options)
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        options = Options(*args, **kwargs)
        self._app = _validated(options)
        self.graph = options.graph
        self.name = self._app.name
        self.authenticator: Authenticator | None = options.authenticator

    def __repr__(self) -> str:
        return f"<MekikApp {self.name!r}>"

    def answer(self, conversation_id: str, answers: Mapping[str, Any], user: Any = None) -> bool:
        """Answer open interrupts, by id. A staff pause needs a `user` with its permission.

        Returns whether the run resumes; if not, the answers are kept until a quorum and the other answers
        are in. Raises `NotFound`, `Busy`, `NotInterrupted`, `Forbidden` or `InvalidAnswer`, and then keeps
        nothing.
        """
        return service_of(self).answer(conversation_id, answers, user)

    def post(self, conversation_id: str, message: Any) -> None:
        """Add a bot message without running the graph: a string, `{type, data}`, or a list of these."""
        service_of(self).post(conversation_id, message)

    def send(self, conversation_id: str, text: str) -> None:
        """Start a turn as if the owner had typed `text`. It does not wait.

        Raises `Busy`, `Interrupted`, or `Forbidden` if the owner has been deactivated.
        """
        service_of(self).send(conversation_id, text)

    def abort(self, conversation_id: str) -> None:
        """Ask the running turn to stop, in whichever process it runs. Does nothing if none runs."""
        service_of(self).abort(conversation_id)

    async def aanswer(self, conversation_id: str, answers: Mapping[str, Any], user: Any = None) -> bool:
        return await environment.run_sync(partial(self.answer, conversation_id, answers, user))

    async def apost(self, conversation_id: str, message: Any) -> None:
        await environment.run_sync(partial(self.post, conversation_id, message))

    async def asend(self, conversation_id: str, text: str) -> None:
        await environment.run_sync(partial(self.send, conversation_id, text))

    async def aabort(self, conversation_id: str) -> None:
        await environment.run_sync(partial(self.abort, conversation_id))


environment = DjangoEnvironment(signal_sender=MekikApp)


def service_of(app: MekikApp, door: str = "server") -> Service:
    """For this package's doors. It is a function and not a method, so that it does not become public."""
    return Service(app._app, door)  # noqa: SLF001 (the one way in, beside the class itself)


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
    mounted[app.name] = service_of(app).app


def mounted_apps() -> dict[str, MekikApp]:
    return dict(_last_mounted)


def differ(app: MekikApp, other: MekikApp) -> bool:
    """Whether the two are too unlike to share a name, and with it their conversations."""
    return app.graph is not other.graph or app.authenticator != other.authenticator


def _validated(options: Options) -> App:
    runtime = runtime_for(options.graph)
    name = options.name or runtime.name
    if not clean_id(name) or len(name) > MAX_NAME_LENGTH:
        raise ImproperlyConfigured(f"an app's name is 1 to {MAX_NAME_LENGTH} printable characters: {name!r}")
    if isinstance(keys := options.accept_client_meta, str):
        raise ImproperlyConfigured(f"accept_client_meta takes a list of keys: [{keys!r}]")
    if options.recursion_limit < 1:
        raise ImproperlyConfigured(f"recursion_limit must be at least 1, not {options.recursion_limit}")
    components = list(options.components)
    try:
        # Templates cannot be loaded this early. The system checks read them.
        component_catalog(components, read=lambda name: name)
        skills = skill_source(options.skills)
    except ValueError as error:
        raise ImproperlyConfigured(f"app {name!r}: {error}") from error
    catalog = cache(partial(component_catalog, components, _template_source))
    return App(name, environment, options, runtime, skills, catalog)


def _template_source(name: str) -> str:
    """A file from the template folders, unparsed: a component's markup is not in Django's syntax."""
    for engine in engines.all():
        if isinstance(engine, DjangoTemplates):
            for loader in engine.engine.template_loaders:
                for origin in loader.get_template_sources(name):
                    with suppress(TemplateDoesNotExist):
                        return str(loader.get_contents(origin))  # type: ignore[attr-defined]
    raise ImproperlyConfigured(f"no template folder has the component file {name!r}")
