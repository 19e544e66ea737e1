"""The journal as one of Pydantic AI's durable engines. What Pydantic AI calls a unit is a step here."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import Executor, Future
from contextlib import nullcontext
from contextvars import Context, ContextVar
from functools import partial
from typing import Any

from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults, RunContext
from pydantic_ai.durable_exec import (
    JSON_CODEC,
    BaseDurabilityCapability,
    DurabilityEngineSpec,
    DurableOperationId,
    JournalCallableOperationBackend,
    ModelRequestId,
    RoleBasedOperationConfig,
    ToolsetCallToolId,
)
from pydantic_ai.messages import ToolCallPart
from pydantic_ai.models import Model
from pydantic_ai.tools import ToolDefinition

from mekik_django.agent_core.rounds import Round
from mekik_django.agent_core.run import AgentRun, FrameworkCall, in_a_turn
from mekik_django.approvals.policy import Policies
from mekik_django.engine.rules.records import digest
from mekik_django.ilmek.journal import FREE
from mekik_django.ilmek.session import call_plain
from mekik_django.integration import threads
from mekik_django.mekik.context import get_context
from mekik_django.pydantic_ai.model import RoundModel
from mekik_django.pydantic_ai.tools import carry_out, current_call, require_unchanged

_round: ContextVar[Round | None] = ContextVar("pydantic_ai_round", default=None)


class Durability(BaseDurabilityCapability[Any]):
    engine_spec = DurabilityEngineSpec(
        engine_name="mekik-django", durable_unit_noun="step", durable_container_noun="turn", codec=JSON_CODEC
    )

    def __init__(self, policies: Policies | None = None) -> None:
        # The name goes into the keys of steps, so it is fixed. A deploy may rename the agent during a pause.
        super().__init__(name="agent")
        self._policies = policies or Policies()

    @property
    def in_durable_context(self) -> bool:
        return in_a_turn()

    def get_durable_operation_backend(self) -> "_Steps":
        return _Steps(self.agent.name or "" if self.agent else "")

    def get_default_run_id(self) -> str | None:
        if not in_a_turn():
            return None
        ctx = get_context()
        return digest(ctx.task_id, str(ctx.count("pydantic_ai_run")))[:32]

    def get_wrapper_model(self, model: Model) -> Model | None:
        # Pydantic AI also calls this outside a round's step, for a model that then sends no request.
        round = _round.get()
        return None if round is None else RoundModel(model, round)

    async def wrap_run(self, ctx: RunContext[Any], *, handler: Callable[[], Awaitable[Any]]) -> Any:
        with Agent.using_thread_executor(_OnToolThreads()) if in_a_turn() else nullcontext():
            return await super().wrap_run(ctx, handler=handler)

    async def handle_deferred_tool_calls(
        self, ctx: RunContext[Any], *, requests: DeferredToolRequests
    ) -> DeferredToolResults | None:
        """Let calls that need approval go on to `wrap_tool_execute`, which pauses for the real approval."""
        if not (in_a_turn() and requests.approvals):
            return None
        marked = {call.tool_call_id for call in requests.approvals}
        AgentRun.current().marked_calls |= marked
        return requests.build_results(approve_all=True)

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: dict[str, Any],
        handler: Callable[[dict[str, Any]], Awaitable[Any]],
    ) -> Any:
        execute = partial(super().wrap_tool_execute, ctx, call=call, tool_def=tool_def, handler=handler)
        if not in_a_turn():
            return await execute(args=args)
        return await carry_out(ctx, call, tool_def, args, self._policies, execute)

    async def before_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: ToolDefinition, args: dict[str, Any]
    ) -> dict[str, Any]:
        # This capability's hook runs last, so these are the arguments that the tool gets.
        require_unchanged(args)
        return args


class _Steps(JournalCallableOperationBackend[Any]):
    def __init__(self, agent: str) -> None:
        # A unit's configuration says only whether its tool is a plain `def`.
        config = RoleBasedOperationConfig[dict[str, bool]](
            model={},
            event={},
            capability={},
            tool={},
            resolve_tool=lambda id, tool, name: {"is_plain": getattr(tool, "is_async", True) is False},
        )
        super().__init__(agent_name="agent", config=config)
        self._agent = agent

    async def execute(
        self,
        *,
        operation_id: DurableOperationId,
        name: str,
        body: Callable[[], Awaitable[object]],
        cache_key: tuple[object, ...],
        config: Any,
    ) -> object:
        call = current_call.get()
        if isinstance(operation_id, ModelRequestId):
            return await AgentRun.current().round(self._agent, partial(_ask, body))
        if isinstance(operation_id, ToolsetCallToolId) and call:
            return await call.run(partial(_call_tool, call, body, is_plain=config["is_plain"]))
        return await get_context().step(f"{call.key if call else FREE}:{name}", body)


async def _ask(body: Callable[[], Awaitable[object]], round: Round) -> object:
    _round.set(round)  # The step has a context of its own, so this needs no reset.
    return await body()


async def _call_tool(call: FrameworkCall, body: Callable[[], Awaitable[object]], *, is_plain: bool) -> object:
    current_call.set(None)  # If the tool runs an agent of its own, that agent's steps are not this call's.
    if not call.policy.atomic:
        return await body()
    call.require_plain(is_plain)
    with Agent.using_thread_executor(_Atomically()):
        return await body()


class _OnToolThreads(Executor):
    """Runs `def` tools on our pool.

    On Pydantic AI's threads, nobody would close stale database connections.
    """

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        # Pydantic AI wraps the function in `Context.run` of a context that it copied earlier. That is taken
        # off, so that the function runs in the pool's own context. It records that this thread is taken,
        # which a step that the function waits for must know.
        if isinstance(getattr(fn, "__self__", None), Context):
            fn, args = args[0], args[1:]
        return threads.submit(partial(call_plain, partial(fn, *args, **kwargs)), "tools")


class _Atomically(Executor):
    """Runs the `def` tool that Pydantic AI gives it inside the transaction that records the result."""

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        step = get_context().step("atomic", partial(fn, *args, **kwargs), atomic=True)
        return asyncio.run_coroutine_threadsafe(step, asyncio.get_running_loop())  # type: ignore[arg-type]
