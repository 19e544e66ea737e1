import pytest

from mekik_django.app import environment
from tests.front_ends import urls
from tests.front_ends.clients import Agui, of_type, refunds, refusal

pytestmark = pytest.mark.usefixtures("in_django")

LOCATE = {"name": "locate", "description": "Where the user is.", "parameters": {"type": "object"}}


def kinds(events):
    return [event["type"].removeprefix("TOOL_CALL_").removeprefix("TEXT_MESSAGE_") for event in events]


async def test_the_approved_call_gets_its_result_in_the_next_run():
    client = Agui()
    message = client.message("refund 40")
    asked = await client.post(client.body([message]))
    [interrupt] = asked[-1]["outcome"]["interrupts"]
    assert kinds(asked)[1:-1] == ["START", "ARGS", "END", "RESULT", "START", "ARGS", "END"]
    assert (interrupt["reason"], interrupt["message"]) == ("tool_call", "Refund 40?")
    resumed = await client.resume(interrupt["id"], messages=[message], payload={"approved": True})
    assert kinds(resumed) == ["RUN_STARTED", "RESULT", "START", "CONTENT", "END", "RUN_FINISHED"]
    assert (resumed[1]["toolCallId"], resumed[1]["content"]) == (interrupt["toolCallId"], '{"refunded":40}')


async def test_components_are_custom_events_also_after_a_reload():
    client = Agui()
    live, reloaded = await client.say("show"), await client.post(client.body([]))
    assert of_type(live, "CUSTOM")[-2]["name"] == "mekik.event"
    shown = [(event["name"], event["value"].get("props")) for event in of_type(reloaded, "CUSTOM")]
    assert shown == [("mekik.component", {"id": 2}), ("mekik.message", None)]


async def test_cancelling_withdraws_the_customers_question_and_a_message_may_come_with_it():
    client = Agui()
    [question] = client.questions(await client.say("refund 40"))
    events = await client.resume(question, "cancelled", [client.message("never mind")])
    assert (client.text(events), await refunds()) == ("You said never mind", [])
    assert "Not refunded: withdrawn" in await client.said()


async def test_cancelling_a_staff_pause_only_looks_again():
    client = Agui()
    [question] = client.questions(await client.say("refund 900"))
    [interrupt] = (await client.resume(question, "cancelled"))[-1]["outcome"]["interrupts"]
    assert (interrupt["id"], interrupt["reason"]) == (question, "mekik:waiting_for_staff")


async def test_a_bad_answer_leaves_the_question_open():
    client = Agui()
    [question] = client.questions(await client.say("refund 40"))
    assert await refusal(client.resume(question, payload="perhaps")) == "invalid_answer"
    assert client.questions(await client.resume("made-up", payload=True)) == [question]


async def test_a_choice_has_a_schema():
    client = Agui()
    [interrupt] = (await client.say("choose"))[-1]["outcome"]["interrupts"]
    assert (interrupt["reason"], interrupt["responseSchema"]) == ("input_required", {"enum": ["Red", "Blue"]})
    assert client.text(await client.resume(interrupt["id"], payload="Blue")) == "You chose Blue."


@pytest.mark.parametrize(
    ("result", "reply"),
    [({"content": '{"city": "Oslo"}'}, "{'city': 'Oslo'}"), ({"content": "Oslo"}, "'Oslo'")],
)
async def test_a_front_end_tool_is_answered_by_a_tool_message(result, reply):
    client = Agui()
    message = client.message("locate")
    events = await client.post(client.body([message], tools=[LOCATE]))
    [call] = of_type(events, "TOOL_CALL_START")
    assert events[-1]["outcome"] == {"type": "success", "pendingToolCallIds": [call["toolCallId"]]}
    answer = {"id": "t", "role": "tool", "toolCallId": call["toolCallId"], **result}
    events = await client.post(client.body([message, answer], tools=[LOCATE]))
    assert (client.text(events), of_type(events, "TOOL_CALL_RESULT")) == (reply, [])


async def test_an_app_without_client_tools_takes_none_and_claims_reach_the_turn():
    client = Agui("/tokens", token="ada")
    assert client.text(await client.say("locate", tools=[LOCATE])) == "[]"
    reply = client.text(await client.say("meta", forwardedProps={"page": "cart"}))
    assert reply == "{'client': None, 'auth': {'plan': 'gold'}}"


async def test_a_client_that_has_missed_a_post_gets_a_snapshot():
    client = Agui()
    held = [client.message("one")]
    reply = of_type(await client.post(client.body(held)), "TEXT_MESSAGE_START")[0]["messageId"]
    held += [client.message("You said one", reply, "assistant"), client.message("two")]
    assert of_type(await client.post(client.body(held)), "MESSAGES_SNAPSHOT") == []
    await environment.run_sync(lambda: urls.app.post(client.about["conversationId"], "Psst.", author="Grace"))
    # The first is empty, or the client would put what it has missed below its own message.
    _, snapshot = of_type(
        await client.post(client.body([*held, client.message("three")])), "MESSAGES_SNAPSHOT"
    )
    assert [each["content"] for each in snapshot["messages"] if each.get("name") == "Grace"] == ["Psst."]


async def test_a_refused_message_does_not_keep_the_client_from_the_open_question():
    client = Agui()
    [question] = client.questions(await client.say("refund 900"))
    _, snapshot, error = await client.say("hello?")
    assert error["code"] == "interrupted"
    assert client.questions(await client.post(client.body(snapshot["messages"]))) == [question]
