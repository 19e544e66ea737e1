"""`MekikApp`: a graph and its options, shared by all of its doors."""

import logging
from collections.abc import Callable, Coroutine, Mapping
from contextlib import suppress
from datetime import datetime
from functools import cache, partial, wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from django.contrib.auth import get_user_model
from django.core.exceptions import ImproperlyConfigured
from django.template import TemplateDoesNotExist, engines
from django.template.backends.django import DjangoTemplates
from django.utils import timezone

from mekik_django.access.identity import name_of, owner_of
from mekik_django.auth import Authenticator, Identity
from mekik_django.catalogs.components import component_catalog
from mekik_django.catalogs.skills import skill_source
from mekik_django.engine.app import App, Options
from mekik_django.engine.budget import Budget
from mekik_django.engine.logs import about
from mekik_django.engine.service import Service, When
from mekik_django.engine.uploads import Uploads
from mekik_django.engine.worker.serving import mounted
from mekik_django.integration.environment import DjangoEnvironment
from mekik_django.integration.threads import run_server_call
from mekik_django.protocol.errors import BadRequest
from mekik_django.protocol.wire import clean_id
from mekik_django.runtimes.registry import runtime_for

logger = logging.getLogger("mekik_django")

MAX_NAME_LENGTH = 100

P = ParamSpec("P")
T = TypeVar("T")

_last_mounted: dict[str, "MekikApp"] = {}


def _with_signature_of(model: Callable[P, object]) -> Callable[[Any], Callable[Concatenate[Any, P], None]]:
    """For type checkers and `help()`, give an `__init__` the signature of the class `model` that it calls."""
    model.__init__.__qualname__ = "MekikApp"  # Python names it in the error for a wrong argument.
    return wraps(model.__init__, assigned=())


def _async_twin(
    method: Callable[Concatenate[Any, P], T],
) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]:
    @wraps(method)
    async def twin(app: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        # The method is looked up on each call, so that the twin runs a subclass's override or a test's mock.
        call: Callable[P, T] = getattr(app, method.__name__)
        conversation_id = clean_id(args[0] if args else kwargs.get("conversation_id"))
        with about(app.name, conversation_id or ""):
            return await run_server_call(partial(call, *args, **kwargs))

    return twin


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

    def start(self, user: Any, tenant: str = "") -> str:
        """Make an empty conversation for a Django user, and return its id."""
        if not isinstance(user, get_user_model()) or user.pk is None:
            raise BadRequest(f"user must be a saved Django user, not {user!r}")
        try:
            owner = owner_of(Identity(str(user.pk), user=user, tenant=tenant))
        except ImproperlyConfigured as error:
            raise BadRequest(str(error)) from None
        return service_of(self).open(owner)

    def post(
        self,
        conversation_id: str,
        message: Any,
        author: Any = None,
        remember: bool = False,
        after: When | None = None,
        key: str | None = None,
    ) -> None:
        """Add a bot message without running the graph: a string, `{type, data}`, or a list of these.

        The customer sees the name of `author`, a Django user or a string. With an author or `remember`, the
        agent is told of the message. `after` delays it, and it replaces a delayed one of the same `key`.
        """
        service_of(self).post(
            conversation_id,
            message,
            author=name_of(author),
            user=author if isinstance(author, get_user_model()) else None,
            remember=remember,
            after=_aware(after),
            key=key,
        )

    def send(
        self, conversation_id: str, text: str, after: When | None = None, key: str | None = None
    ) -> None:
        """Act as if the owner had typed `text`. It does not wait. `after` and `key` are as for `post`.

        Raises `Forbidden` if the owner has been deactivated. One that is not delayed raises `OverBudget`,
        `Busy` or `Interrupted` if the conversation is not free, or with `when_busy="queue"`, `RateLimited`.
        """
        service_of(self).send(conversation_id, text, after=_aware(after), key=key)

    def cancel(self, conversation_id: str, key: str) -> bool:
        """Drop the delayed `post` or `send` of this key. Returns `False` if its time has come already."""
        return service_of(self).cancel(conversation_id, key)

    def deliver(self, conversation_id: str, name: str, data: Any = None, id: str | None = None) -> bool:
        """Give an event to one `mekik.wait_for`, now or when it comes. `False` means a repeated `id`."""
        return service_of(self).deliver(conversation_id, name, data, id)

    def withdraw(self, conversation_id: str, user: Any = None) -> None:
        """Answer the open decisions as withdrawn. If any other pause is open, end the run as aborted.

        Raises `Busy`, `NotInterrupted` or `Forbidden`.
        """
        service_of(self).withdraw(conversation_id, user)

    def take_over(self, conversation_id: str, user: Any) -> None:
        """Let this user hold the conversation, so that no message starts a turn.

        Raises `Busy` if someone else holds it, or `Forbidden`.
        """
        service_of(self).take_over(conversation_id, user)

    def hand_back(self, conversation_id: str, user: Any = None) -> None:
        """Give the conversation back to the agent. Raises `Forbidden` if someone but `user` holds it."""
        service_of(self).hand_back(conversation_id, user)

    def abort(self, conversation_id: str) -> None:
        """Ask the running turn to stop, in whichever process it runs. Does nothing if none runs."""
        service_of(self).abort(conversation_id)

    aanswer = _async_twin(answer)
    astart = _async_twin(start)
    apost = _async_twin(post)
    asend = _async_twin(send)
    acancel = _async_twin(cancel)
    adeliver = _async_twin(deliver)
    awithdraw = _async_twin(withdraw)
    atake_over = _async_twin(take_over)
    ahand_back = _async_twin(hand_back)
    aabort = _async_twin(abort)


environment = DjangoEnvironment(signal_sender=MekikApp)


def service_of(app: MekikApp, door: str = "server") -> Service:
    """The app's commands, for this package's doors. As a method of `MekikApp`, this would look public."""
    return Service(app._app, door)  # noqa: SLF001 (the one way in, beside the class itself)


def mount(app: MekikApp) -> None:
    """Record that this process has a door for the app, and so runs its waiting turns."""
    # This repeats the check mekik.E010, since daphne and uvicorn run no system checks. It only warns, because
    # a project's tests may build and mount the same app again.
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


def _aware(after: When | None) -> When | None:
    """A time without a zone is in Django's current one."""
    return timezone.make_aware(after) if isinstance(after, datetime) and timezone.is_naive(after) else after


def _validated(options: Options) -> App:
    runtime = runtime_for(options.graph)
    name = options.name or runtime.name
    if not clean_id(name) or len(name) > MAX_NAME_LENGTH:
        raise ImproperlyConfigured(f"an app's name is 1 to {MAX_NAME_LENGTH} printable characters: {name!r}")
    if isinstance(keys := options.accept_client_meta, str):
        raise ImproperlyConfigured(f"accept_client_meta takes a list of keys: [{keys!r}]")
    if options.recursion_limit < 1:
        raise ImproperlyConfigured(f"recursion_limit must be at least 1, not {options.recursion_limit}")
    if options.when_busy not in ("refuse", "queue"):
        raise ImproperlyConfigured(f"when_busy is 'refuse' or 'queue', not {options.when_busy!r}")
    if not (options.budget is None or isinstance(options.budget, Budget) or callable(options.budget)):
        raise ImproperlyConfigured(
            f"budget takes a Budget, or a function that returns one, not {options.budget!r}"
        )
    if not isinstance(options.uploads, Uploads | None):
        raise ImproperlyConfigured(f"uploads takes Uploads(...), not {options.uploads!r}")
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
