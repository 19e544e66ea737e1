import pytest

from tests.front_ends import urls
from tests.front_ends.clients import AiSdk, Refused, of_type, refusal
from tests.front_ends.test_both import begun

pytestmark = pytest.mark.usefixtures("in_django")


def kinds(chunks):
    return [chunk["type"] for chunk in chunks if not chunk["type"].startswith(("text", "message"))]


async def test_the_approved_call_and_its_result_are_one_part():
    client = AiSdk()
    asked = await client.say("refund 40")
    [question] = client.questions(asked)
    assert kinds(asked) == [
        "start",
        *("tool-input-available", "tool-output-available"),
        *("start-step", "tool-input-available", "tool-approval-request"),
        "finish",
    ]
    resumed = await client.decide(question, True)
    assert kinds(resumed) == [
        "start",
        "tool-input-available",
        "tool-output-available",
        "start-step",
        "finish",
    ]
    assert {chunk["toolCallId"] for chunk in resumed if "toolCallId" in chunk} == {question}
    _, reply = await client.history()
    assert reply["id"] == asked[0]["messageId"]
    assert [(part["type"], part["state"], part.get("output")) for part in reply["parts"]] == [
        ("tool-look", "output-available", "delivered"),
        ("tool-refund", "output-available", {"refunded": 40}),
        ("text", "done", None),
    ]


async def test_components_are_data_parts_and_an_event_is_not_kept():
    client = AiSdk()
    chunks = await client.say("show")
    assert of_type(chunks, "data-event")[0]["transient"]
    assert len({chunk["id"] for chunk in of_type(chunks, "data-component")}) == 1
    assert [part.get("text") or part["data"] for part in (await client.history())[1]["parts"]] == [
        "Here it is.",
        {"component": "order-card", "props": {"id": 2}},
        {"type": "image", "data": {"src": "/a.png"}},
    ]


async def test_another_kind_of_question_is_answered_in_the_body():
    client = AiSdk()
    [question] = of_type(await client.say("choose"), "data-question")
    assert (question["data"]["waitsFor"], question["data"]["status"]) == ("customer", "open")
    chunks = await client.post(client.body(await client.history(), answers={question["id"]: "Blue"}))
    assert (of_type(chunks, "data-question")[0]["data"]["status"], client.text(chunks)) == (
        "answered",
        "You chose Blue.",
    )
    assert await refusal(client.decide("made-up", True)) == "not_interrupted"


async def test_an_answer_beside_a_staff_pause_is_kept_and_not_sent_for_ever():
    client = AiSdk()
    mine, _ = client.questions(await client.say("both"))
    assert kinds(await client.decide(mine, True)) == ["start", "start-step", "finish"]
    assert client.about["waiting"] == "staff"
    assert "approval-requested" not in [part.get("state") for part in (await client.history())[1]["parts"]]


async def test_a_running_turn_is_resumed_from_its_beginning_and_only_by_its_owner():
    client, url = AiSdk(), "/chat/thread/stream"
    assert ((await client.http.get(url)).status_code, await client.history()) == (204, [])
    await (await begun(client)).aclose()
    assert (await AiSdk().http.get(url)).status_code == 204
    [_, so_far] = await client.history()
    assert (so_far["metadata"]["waiting"], so_far["parts"][0]["state"]) == ("agent", "streaming")
    response = await client.http.get(url)
    client.let_go_on()
    chunks = [chunk async for chunk in client.read(response)]
    assert (chunks[0]["messageId"], client.text(chunks)) == (so_far["id"], "First half. Second half.")
    assert response["x-vercel-ai-ui-message-stream"] == "v1"
    assert (await client.http.get(url)).status_code == 204
    assert (await client.http.get("/chat/thread/stop")).status_code == 405


async def test_the_pages_body_is_client_meta_and_regenerating_is_refused():
    client = AiSdk()
    assert "{'page': 'cart'}" in client.text(await client.say("meta", page="cart", role="admin"))
    urls.heard.clear()
    with pytest.raises(Refused, match=r"400.*cannot be regenerated"):
        await client.say("meta", trigger="regenerate-message")
    assert urls.heard == []


async def test_an_approval_is_in_the_last_step_whatever_follows_it():
    """The client sends only the approvals of the last step by itself."""
    assert kinds(await AiSdk().say("both"))[-3:] == ["tool-approval-request", "data-question", "finish"]


async def test_a_message_that_comes_with_answers_is_not_lost():
    client = AiSdk()
    [question] = client.questions(await client.say("choose"))
    assert client.text(await client.say("thanks", answers={question: "Red"})) == "You said thanks"
    assert await client.said() == ["choose", "You chose Red.", "thanks", "You said thanks"]


async def test_an_old_answer_in_the_history_replays_nothing():
    def answered(id):
        part = {"state": "approval-responded", "approval": {"id": id, "approved": True}}
        return {"id": f"holds {id}", "role": "assistant", "parts": [part]}

    client = AiSdk()
    [old] = client.questions(await client.say("refund 40"))
    await client.decide(old, True)
    [new] = client.questions(await client.say("refund 41"))
    chunks = await client.post(client.body([answered(old), answered(new)], messageId=f"holds {new}"))
    assert client.text(chunks) == "Refunded 41."


async def test_a_call_that_was_edited_is_not_shown_as_run_with_its_first_arguments():
    client = AiSdk()
    [question] = client.questions(await client.say("edit"))
    await client.post(client.body([], answers={question: {"approved": True, "data": {"amount": 30}}}))
    assert [(part["input"], part["state"]) for part in (await client.history())[1]["parts"]] == [
        ({"amount": 40}, "output-error"),
        ({"amount": 30}, "output-available"),
    ]
