"""The filter, with Semantic Kernel's real OpenAI client and a model that is asked again on every pass."""

import threading
from contextlib import asynccontextmanager
from typing import Annotated, TypedDict

import pytest
from django import forms
from django.core.exceptions import ImproperlyConfigured
from langgraph.graph import START, StateGraph
from openai import AsyncOpenAI
from semantic_kernel import Kernel
from semantic_kernel.agents import ChatCompletionAgent, HandoffOrchestration, OrchestrationHandoffs
from semantic_kernel.agents.runtime import InProcessRuntime
from semantic_kernel.connectors.ai.open_ai import OpenAIChatCompletion
from semantic_kernel.exceptions import KernelInvokeException
from semantic_kernel.functions import KernelArguments, KernelFunction, kernel_function

from mekik_django import MekikApp, ilmek, mekik
from mekik_django.approvals import Approval, Policy
from mekik_django.approvals.approval import DECLINED
from mekik_django.approvals.policy import REDACTED
from mekik_django.engine.worker.serving import stop_workers
from mekik_django.models import Interrupt
from mekik_django.semantic_kernel import add_filter
from mekik_django.testing import AsyncChat
from tests.semantic_kernel.model import Model, call, refund

pytestmark = pytest.mark.django_db(transaction=True)

YES, NO = {"approved": True}, {"approved": False}
HELD = {"refund": Approval()}
NOTIFY = call("shop-notify")


class AmountForm(forms.Form):
    amount = forms.CharField()


class Shop:
    def __init__(self):
        self.paid = []
        self.others = []

    @kernel_function
    async def refund(self, order_id: str, amount: float, iban: str = "DE1") -> str:
        self.paid.append((order_id, amount) if iban == "DE1" else (order_id, amount, iban))
        return f"Refunded {amount}."

    @kernel_function
    def notify(self) -> dict:
        self.others.append("notify")
        return {"sent": True}

    @kernel_function
    def track(self, kernel, token: Annotated[object, {"include_in_function_choices": False}]) -> object:
        self.others.append("track")
        return ValueError("no plain data")

    @kernel_function
    def fail(self) -> str:
        self.others.append("fail")
        raise ValueError("a secret")

    @kernel_function
    async def count(self):
        self.others.append("count")
        yield "one"
        yield "two"


@pytest.fixture
def model():
    with Model() as model:
        yield model


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture
async def kernel(model, shop):
    async with AsyncOpenAI(api_key="not-a-key", base_url=model.url, max_retries=0) as client:
        kernel = Kernel(services=[OpenAIChatCompletion(ai_model_id="gpt-5", async_client=client)])
        kernel.add_plugin(shop, "shop")
        yield kernel
        await stop_workers(grace=0)


@asynccontextmanager
async def desk(kernel, approvals, *, streams=False):
    add_filter(kernel, approvals)
    agent = ChatCompletionAgent(kernel=kernel, name="desk")

    async def reply(ctx, text):
        if not streams:
            return str(await agent.get_response(text))
        await mekik.stream_text(ctx, (str(chunk) async for chunk in agent.invoke_stream(text)))

    async with AsyncChat(reply) as chat:
        yield chat


def invoke(kernel, name, arguments=None, **values):
    return kernel.invoke(kernel.get_function("shop", name), arguments, **values)


def asked(turn):
    return sorted((p.payload["params"]["order_id"], p.payload["params"]["amount"]) for p in turn.pending)


async def answer_all(chat, answer=lambda pause: YES):
    await chat.send_frame({"type": "resume", "answers": {pause.id: answer(pause) for pause in chat.pending}})
    return await chat.wait()


async def uses():
    return [row.use async for row in Interrupt.objects.order_by("pk")]


@pytest.mark.parametrize("streams", [False, True])
async def test_an_agents_call_is_held_traced_and_run_once(kernel, model, shop, streams):
    model.script += [[NOTIFY], [refund(10)], [NOTIFY], [refund("10.0", iban="DE1")], "Done."]
    async with desk(kernel, HELD, streams=streams) as chat:
        [pause] = (await chat.say("Refund it.")).pending
        params = {"order_id": "ORD-42", "amount": 10, "iban": "DE1"}
        assert pause.payload == {"title": "Run shop-refund?", "tool": "shop-refund", "params": params}
        assert shop.paid == []
        turn = await chat.answer(YES)
    assert (turn.status, turn.reply) == ("finished", "Done.")
    assert (shop.paid, shop.others) == ([("ORD-42", 10)], ["notify"])
    assert model.told == ["{'sent': True}", "Refunded 10.0."]
    trace = turn.tool_calls[-1]
    assert (trace["name"], trace["status"], trace["result"]) == ("shop-refund", "completed", "Refunded 10.0.")


async def test_a_changed_amount_asks_again_and_voids_the_earlier_approval(kernel, model, shop):
    model.script += [[refund(10)], [refund(99)], [refund(10)], [refund(10)], "Done."]
    async with desk(kernel, HELD) as chat:
        await chat.say("Refund it.")
        assert asked(await chat.answer(YES)) == [("ORD-42", 99)]
        assert asked(await chat.answer(YES)) == [("ORD-42", 10)]
        assert shop.paid == []
        await chat.answer(YES)
    assert (shop.paid, await uses()) == ([("ORD-42", 10)], ["not_used", "not_used", "used"])


async def test_a_change_in_a_redacted_argument_asks_again(kernel, model, shop):
    model.script += [[refund(10, iban="DE2")], [refund(10, iban="DE3")], [refund(10, iban="DE3")], "Done."]
    async with desk(kernel, {"refund": Policy(approve=True, redact=["iban"])}) as chat:
        await chat.say("Refund it.")
        assert ((await chat.answer(YES)).status, shop.paid) == ("interrupted", [])
        await chat.answer(YES)
    assert shop.paid == [("ORD-42", 10, "DE3")]
    assert "DE3" not in str(chat.frames)


@pytest.mark.parametrize("rule", [Approval(), lambda amount: amount > 50])
async def test_a_refund_that_has_run_is_not_made_again_for_another_amount(kernel, model, shop, rule):
    first = [[refund(10)]] if isinstance(rule, Approval) else []
    model.script += [*first, [refund(10)], [NOTIFY]]
    model.script += [[refund(12), refund(13)], [refund(10)], [NOTIFY], "Done."]
    async with desk(kernel, {"refund": rule, "notify": Approval()}) as chat:
        await chat.say("Refund it.")
        if first:
            await chat.answer(YES)
        assert (shop.paid, shop.others) == ([("ORD-42", 10)], [])
        assert (await chat.answer(YES)).status == "finished"
    assert (shop.paid, shop.others) == ([("ORD-42", 10)], ["notify"])
    for told in model.told[:2]:
        assert 'has already made one with {"order_id": "ORD-42", "amount": 10.0' in told
    assert model.told[2] == "Refunded 10.0."


async def test_one_approval_does_not_pay_twice_for_a_number_that_is_written_in_two_ways(kernel, model, shop):
    @kernel_function
    def pay(amount: int | float) -> None:
        shop.paid.append(amount)

    kernel.add_function("shop", pay)
    model.script += [[call("shop-pay", amount=10)]] * 2 + [[NOTIFY], [call("shop-pay", amount=10.0)], "Done."]
    async with desk(kernel, {"*": Approval()}) as chat:
        await chat.say("Pay it.")
        await chat.answer(YES)
        assert (await chat.answer(YES)).status == "finished"
    assert shop.paid == [10]


async def test_a_retried_node_does_not_refund_again_for_another_amount(kernel, model, shop):
    add_filter(kernel, {"refund": Policy()})
    model.script += [[refund(10)], "lost", [refund(12)], "Done."]

    async def node(state, ctx):
        if str(await ChatCompletionAgent(kernel=kernel, name="desk").get_response("Refund it.")) == "lost":
            raise ConnectionError

    graph = ilmek.Graph("desk").channel("input").node("desk", node, retry=ilmek.Retry(backoff=0))
    async with AsyncChat(graph.edge(ilmek.START, "desk").compile()) as chat:
        assert (await chat.say("Refund it.")).status == "finished"
    assert (shop.paid, model.script) == ([("ORD-42", 10)], [])


async def test_a_model_that_was_told_of_the_earlier_refund_may_ask_for_another(kernel, model, shop):
    other = refund(20, "ORD-43")
    model.script += [[refund(10)], [refund(10)], [NOTIFY], [other], [other], [other], "Done."]
    async with desk(kernel, {"*": Approval()}) as chat:
        await chat.say("Refund both.")
        await chat.answer(YES)
        assert asked(await chat.answer(YES)) == [("ORD-43", 20)]
        assert (await chat.answer(YES)).status == "finished"
    assert shop.paid == [("ORD-42", 10), ("ORD-43", 20)]


async def test_parallel_calls_keep_their_own_answers_in_any_order(kernel, model, shop):
    calls = [refund(10, f"ORD-{number}") for number in range(5)]
    model.script += [calls, calls[::-1], "Done."]
    async with desk(kernel, HELD) as chat:
        assert len((await chat.say("Refund them.")).pending) == 5
        turn = await answer_all(chat, lambda p: {"approved": p.payload["params"]["order_id"] < "ORD-2"})
    assert (turn.status, sorted(shop.paid)) == ("finished", [("ORD-0", 10), ("ORD-1", 10)])


async def test_of_parallel_calls_only_the_changed_one_asks_again(kernel, model, shop):
    changed = [refund(25, "ORD-43"), refund(10)]
    model.script += [[refund(10), refund(20, "ORD-43")], changed, changed, "Done."]
    async with desk(kernel, HELD) as chat:
        await chat.say("Refund both.")
        assert asked(await answer_all(chat)) == [("ORD-43", 25)]
        await chat.answer(YES)
    assert shop.paid == [("ORD-42", 10), ("ORD-43", 25)]


async def test_the_same_call_twice_needs_two_approvals(kernel, model, shop):
    model.script += [[refund(10)]] * 5 + ["Done."]
    async with desk(kernel, HELD) as chat:
        await chat.say("Refund it.")
        assert (asked(await chat.answer(YES)), shop.paid) == ([("ORD-42", 10)], [("ORD-42", 10)])
        assert (await chat.answer(NO)).status == "finished"
    assert shop.paid == [("ORD-42", 10)]
    assert model.told[0] == "Refunded 10.0."
    assert model.told[1].endswith(DECLINED)


async def test_an_approval_does_not_carry_over_to_the_next_turn(kernel, model, shop):
    model.script += [[refund(10)], [refund(10)], "Done.", [refund(10)]]
    async with desk(kernel, HELD) as chat:
        await chat.say("Refund it.")
        await chat.answer(YES)
        assert asked(await chat.say("Again.")) == [("ORD-42", 10)]
    assert shop.paid == [("ORD-42", 10)]


@pytest.mark.parametrize(
    ("amount", "paid", "told"),
    [
        ("4", [("ORD-42", 4)], 'The approver changed the arguments to {"order_id": "ORD-42", "amount": 4.0'),
        ("four", [], "because of the approver's arguments"),
        ("nan", [], "not a finite number"),
    ],
)
async def test_an_approvers_edit_reaches_the_function_and_the_model(kernel, model, shop, amount, paid, told):
    model.script += [[refund(10)], [refund(10)], "Done."]
    async with desk(kernel, {"shop-refund": Approval(form=AmountForm)}) as chat:
        await chat.say("Refund it.")
        await chat.answer({**YES, "data": {"amount": amount}})
    assert shop.paid == paid
    assert told in model.told[0]


async def test_bad_arguments_ask_nobody_and_a_failure_is_recorded_without_its_text(kernel, model, shop):
    calls = [[refund("ten"), refund("nan"), call("shop-fail")], [NOTIFY]]
    model.script += [*calls, *calls, "Sorry."]
    async with desk(kernel, {**HELD, "notify": Approval()}) as chat:
        [pause] = (await chat.say("Refund it.")).pending
        await chat.answer(YES)
    assert (pause.payload["tool"], shop.paid, shop.others) == ("shop-notify", [], ["fail", "notify"])
    assert "may have taken effect" in str(model.told)
    assert "a secret" not in str([model.told, chat.frames])


@pytest.mark.filterwarnings("ignore::pydantic.PydanticDeprecationWarning")
async def test_an_agent_used_as_a_plugin_keeps_its_approval_when_it_is_asked_in_other_words(
    kernel, model, shop
):
    kernel.add_plugin(ChatCompletionAgent(kernel=kernel, name="clerk", description="Refunds."))
    for words in "Refund it.", "Pay it back.":
        model.script += [[call("clerk-clerk", messages=words)], [refund(10)]]
    model.script += ["Paid.", "Done."]
    async with desk(kernel, HELD) as chat:
        await chat.say("Refund it.")
        assert (await chat.answer(YES)).reply == "Done."
    assert shop.paid == [("ORD-42", 10)]


@pytest.mark.filterwarnings("ignore::pydantic.PydanticDeprecationWarning")
async def test_a_handoff_is_made_again_after_a_pause(kernel, model, shop):
    add_filter(kernel, {"*": Approval()})
    members = [ChatCompletionAgent(kernel=kernel, name=name, description=name) for name in ("desk", "clerk")]
    model.script += [[call("Handoff-transfer_to_clerk")], [refund(10)]] * 2
    model.script += [[call("Handoff-complete_task", task_summary="Paid.")]]

    async def function(ctx, text):
        (runtime := InProcessRuntime()).start()
        try:
            team = HandoffOrchestration(members, OrchestrationHandoffs().add("desk", "clerk"))
            return str(await (await team.invoke(text, runtime)).get())
        finally:
            await runtime.stop_when_idle()

    async with AsyncChat(function) as chat:
        assert asked(await chat.say("Refund it.")) == [("ORD-42", 10)]
        assert (await chat.answer(YES)).reply.endswith("Paid.")
    assert shop.paid == [("ORD-42", 10)]


@pytest.mark.parametrize(
    ("answer", "reply"), [({**YES, "data": {"amount": "4"}}, "Refunded 4.0."), (NO, DECLINED)]
)
async def test_invoke_returns_the_result_or_raises_and_leaves_the_callers_arguments(kernel, answer, reply):
    add_filter(kernel, {"refund": Approval(form=AmountForm)})
    arguments = KernelArguments(order_id="ORD-42", amount="10")

    async def function(ctx, text):
        try:
            return (await invoke(kernel, "refund", arguments)).value
        except KernelInvokeException as error:
            assert isinstance(error.__cause__, mekik.UserError)
            return str(error.__cause__)

    async with AsyncChat(function) as chat:
        await chat.say("Refund it.")
        turn = await chat.answer(answer)
    assert turn.reply == reply
    assert arguments == {"order_id": "ORD-42", "amount": "10"}


async def test_what_a_replay_gets_of_prompts_streams_and_objects(kernel, model, shop):
    kernel.add_function("shop", function_name="sum_up", prompt="Sum up {{$text}}")
    add_filter(kernel)
    model.script += ["named", "anonymous 1", "streamed 1", "anonymous 2", "streamed 2"]
    passes = []

    async def function(ctx, text):
        sum_up, count = (kernel.get_function("shop", name) for name in ("sum_up", "count"))
        passes.append(
            [
                (await invoke(kernel, "sum_up", text=text)).value,
                str(await kernel.invoke_prompt("Hello")),
                "".join([str(chunk[0]) async for chunk in kernel.invoke_stream(sum_up, text=text)]),
                [chunk async for chunk in kernel.invoke_stream(count)],
                (await invoke(kernel, "track", token=object())).value,
            ]
        )
        await mekik.approve(ctx, "Go on?")

    async with AsyncChat(function) as chat:
        traces = (await chat.say("this")).tool_calls
        assert (await chat.answer(YES)).status == "finished"
    assert passes == [
        ["named", f"anonymous {n}", f"streamed {n}", ["one", "two"], "no plain data"] for n in (1, 2)
    ]
    assert shop.others == ["count", "track"]
    assert [trace["name"] for trace in traces] == ["shop-sum_up", "shop-count", "shop-track"]
    assert {"token": REDACTED} in [frame.get("data", {}).get("params") for frame in chat.frames]


async def test_a_star_holds_each_function_without_a_rule_but_no_anonymous_prompt(kernel, model, shop):
    add_filter(kernel, {"*": Approval(), "notify": lambda: False, "refund": Policy(redact=["iban"])})
    model.script += ["Hello."]

    async def function(ctx, text):
        await kernel.invoke_prompt("Hello")
        await invoke(kernel, "notify")
        await invoke(kernel, "refund", order_id="ORD-42", amount=10)

    async with AsyncChat(function) as chat:
        [pause] = (await chat.say("Refund it.")).pending
    assert (pause.payload["params"]["iban"], shop.others, shop.paid) == (REDACTED, ["notify"], [])


async def test_a_rule_holds_a_streamed_prompt_and_a_function_that_does_not_know_its_plugin(kernel, shop):
    prompt = kernel.add_function("shop", function_name="sum_up", prompt="Sum up")
    add_filter(kernel, {"shop-refund": Approval(), "sum_up": Approval()})

    async def function(ctx, text):
        if text == "stream":
            return [chunk async for chunk in kernel.invoke_stream(prompt)]
        await kernel.invoke(KernelFunction.from_method(shop.refund), order_id="ORD-42", amount=10)

    app = MekikApp(function)
    for text, tool in ("stream", "shop-sum_up"), ("refund", "refund"):
        async with AsyncChat(app) as chat:
            assert [pause.payload["tool"] for pause in (await chat.say(text)).pending] == [tool]


async def test_a_clone_keeps_the_rules_and_a_second_filter_only_adds_its_own(kernel, model, shop):
    class Rules:
        def __init__(self):
            self.lock = threading.Lock()

        def always(self):
            return True

    add_filter(kernel, {"refund": Rules().always})
    model.script += [[refund(10), NOTIFY], [refund(10), NOTIFY], "Done."]
    async with desk(kernel.clone(), {"notify": Approval()}) as chat:
        assert len((await chat.say("Refund it.")).pending) == 2
        turn = await answer_all(chat)
    assert sorted(trace["name"] for trace in turn.tool_calls) == ["shop-notify", "shop-refund"]
    assert (turn.status, shop.paid) == ("finished", [("ORD-42", 10)])


async def test_outside_a_turn_the_filter_does_nothing(kernel, shop):
    add_filter(kernel, HELD)
    result = await invoke(kernel, "refund", order_id="ORD-42", amount=10)
    assert (result.metadata["used_arguments"]["amount"], shop.paid) == (10, [("ORD-42", 10)])


@pytest.mark.parametrize(
    ("approvals", "message"),
    [
        ({"refnud": Approval()}, "no tool 'refnud'"),
        ({"shop.refund": Approval()}, "no tool 'shop.refund'.*shop-refund"),
        ({"refund": "shop.approve_refund"}, "must be an Approval"),
        ({"refund": Policy(atomic=True)}, "cannot be atomic"),
    ],
)
async def test_a_rule_that_could_not_hold_is_refused(kernel, approvals, message):
    with pytest.raises(ImproperlyConfigured, match=message):
        add_filter(kernel, approvals)


async def test_in_a_langgraph_node_no_function_runs_and_the_log_says_why(kernel, model, shop, caplog):
    class State(TypedDict):
        messages: list

    async def node(state):
        await ChatCompletionAgent(kernel=kernel, name="desk").get_response("Refund it.")

    add_filter(kernel, HELD)
    model.script += [[refund(10)], "Sorry."]
    async with AsyncChat(StateGraph(State).add_node(node).add_edge(START, "node").compile()) as chat:
        assert ((await chat.say("Refund it.")).pending, shop.paid) == ([], [])
    assert "use this kernel in a function given to graph=" in caplog.text
