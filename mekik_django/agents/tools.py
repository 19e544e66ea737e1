"""A function or a LangChain tool, as a model sees it and as we call it.

Parameters named `ctx` and `user` belong to the turn. They are in no schema, and a call that sets one is
refused, like any other argument that the schema lacks.
"""

import inspect
import re
from collections.abc import Callable, Collection, Mapping
from functools import partial
from types import SimpleNamespace
from typing import Annotated, Any, get_type_hints

from langchain_core.tools import BaseTool, StructuredTool
from langchain_core.tools import Tool as SimpleTool
from langchain_core.utils.function_calling import convert_to_openai_function
from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model
from pydantic.fields import FieldInfo

from mekik_django.agent_core.calls import BadArguments, Checked, from_the_turn
from mekik_django.approvals.policy import Policy
from mekik_django.ilmek import Context
from mekik_django.ilmek.parts import is_async

FROM_THE_TURN = ("ctx", "user")
#: What every provider takes as a tool's name.
NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


class Tool:
    """A typed function or a LangChain tool, with its policy.

    `parameters` is a JSON Schema for a function that takes `**arguments`, and must check them itself.
    A `Tool` that is wrapped again keeps its first policy.
    """

    def __init__(
        self,
        source: "Callable[..., Any] | BaseTool | Tool",
        policy: Policy | None = None,
        *,
        name: str | None = None,
        description: str | None = None,
        parameters: Mapping[str, Any] | None = None,
    ) -> None:
        if isinstance(source, Tool):
            if source.policy and policy and policy.approve not in (False, source.policy.approve):
                raise ValueError(
                    f"{source.name} keeps its first policy, so this approval would never be asked: "
                    "wrap its `source` instead"
                )
            shown = source.schema["function"]
            name, description = name or source.name, description or shown["description"]
            if parameters is None and source._model is None:
                parameters = shown["parameters"]
            policy, source = source.policy or policy, source.source
        if not isinstance(source, BaseTool) and not callable(source):
            raise TypeError(f"a tool is a function or a LangChain tool, not {source!r}")
        self.source: Callable[..., Any] | BaseTool = source
        self.policy: Policy | None = policy
        is_langchain = isinstance(source, BaseTool)
        self.name: str = name or str(getattr(source, "name" if is_langchain else "__name__", ""))
        if not NAME.fullmatch(self.name):
            raise ValueError(f"a tool's name is 1 to 64 of A-Z, a-z, 0-9, _ and -, not {self.name!r}")
        if description is None:
            description = source.description if isinstance(source, BaseTool) else inspect.getdoc(source)
        self._model: type[BaseModel] | None = None
        self._injected: Collection[str] = ()
        if parameters is None:
            parameters = self._read_parameters()
        self.schema: dict[str, Any] = function_schema(self.name, description, parameters)
        if policy is not None and policy.atomic and _is_async(source):
            raise ValueError(f"the atomic tool {self.name} must be a plain `def`: a transaction cannot await")

    def __repr__(self) -> str:
        return f"<Tool {self.name}>"

    def _read_parameters(self) -> Mapping[str, Any]:
        source = self.source
        if not isinstance(source, BaseTool):
            self._injected = inspect.signature(source).parameters
            fields = _function_fields(source)
        elif isinstance(source.args_schema, dict):
            return source.args_schema
        elif isinstance(source, SimpleTool) and source.args_schema is None:
            fields = {"tool_input": (str, ...)}
        else:
            whole: Any = source.get_input_schema()
            self._injected = whole.model_fields
            visible: Any = source.tool_call_schema
            fields = {
                name: (field.annotation, field)
                for name, field in visible.model_fields.items()
                if name not in FROM_THE_TURN
            }
        # The fields get neutral names and aliases, since a parameter may be called `schema` or `json`, which
        # would clash with the attributes of a pydantic model.
        aliased: dict[str, Any] = {
            f"field_{index}": _aliased(name, *field) for index, (name, field) in enumerate(fields.items())
        }
        # NaN is neither above nor below a limit, so it would pass an approval rule.
        config = ConfigDict(extra="forbid", allow_inf_nan=False)
        self._model = create_model(self.name, __config__=config, **aliased)
        parameters: Mapping[str, Any] = convert_to_openai_function(self._model)["parameters"]
        return parameters

    async def _check(self, given: Mapping[str, Any]) -> Checked:
        if self._model is None:
            return dict(given), dict(given)
        try:
            checked = self._model.model_validate(given)
        except ValidationError as error:
            raise BadArguments.from_pydantic(error.errors()) from None
        values = {str(field.alias): getattr(checked, key) for key, field in self._model.model_fields.items()}
        return values, checked.model_dump(mode="json", by_alias=True)

    async def _bind(self, ctx: Context, arguments: Mapping[str, Any]) -> Callable[[], Any]:
        arguments = {**arguments, **await from_the_turn(ctx, self._injected)}
        if not isinstance(self.source, BaseTool):
            return partial(self.source, **arguments)
        # `ainvoke` would run a plain function on another thread, outside our pool and the step's transaction.
        return partial(self.source.ainvoke if _is_async(self.source) else self.source.invoke, arguments)


def as_tool(tool: Any) -> Tool:
    return tool if isinstance(tool, Tool) else Tool(tool)


def function_schema(name: str, description: str | None, parameters: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "type": "function",
        "function": {
            "name": name,
            "description": description or name,
            "parameters": {"properties": {}, **parameters, "type": "object"},
        },
    }


def _aliased(name: str, hint: Any, default: Any) -> tuple[Any, Any]:
    if isinstance(default, FieldInfo):
        return Annotated[hint, default], Field(alias=name)
    return hint, Field(default, alias=name)


def _function_fields(function: Callable[..., Any]) -> dict[str, tuple[Any, Any]]:
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name not in FROM_THE_TURN]
    for parameter in parameters:
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise TypeError(f"a model passes arguments by name, so {function!r} cannot take `{parameter}`")
    # Only these hints are resolved: those of `ctx` and `user` are often imported for type checkers alone.
    written = {p.name: Any if p.annotation is p.empty else p.annotation for p in parameters}
    namespace = getattr(inspect.unwrap(getattr(function, "func", function)), "__globals__", {})
    hints = get_type_hints(SimpleNamespace(__annotations__=written), namespace, include_extras=True)
    # What a `partial` fixed is the author's choice, not a default for the model to override.
    fixed = function.keywords if isinstance(function, partial) else {}
    return {
        p.name: (hints[p.name], ... if p.default is p.empty else p.default)
        for p in parameters
        if p.name not in fixed
    }


def _is_async(source: Callable[..., Any] | BaseTool) -> bool:
    if isinstance(source, StructuredTool | SimpleTool):
        return source.func is None
    if isinstance(source, BaseTool):
        return type(source)._arun is not BaseTool._arun
    return is_async(source)
