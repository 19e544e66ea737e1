"""Holds what the clients saw, and what the steps did, against the guarantees of docs/design.md."""

from collections import Counter, defaultdict


def violations(fleet, customers):
    calls = fleet.calls()
    runs = Counter((call["job"], call["step"]) for call in calls)
    payments = Counter(item for (item,) in fleet.sql("SELECT item FROM shop_order"))
    events, found = fleet.events(), list(_keys(calls))
    for kind, number in fleet.sql("SELECT kind, COUNT(*) FROM mekik_django_mailboxentry GROUP BY kind"):
        if kind != "spent":
            found.append(f"mailbox: {number} of the kind {kind} were never acted on")
    for customer in customers:
        lines = fleet.lines(customer.conversation_id)
        transcript = [frame for frame in lines if "seq" in frame]
        if [frame["seq"] for frame in transcript] != list(range(1, len(transcript) + 1)):
            found.append(f"stored: seq has a gap or a repeat in {customer.conversation_id}")
        if not _one_turn_at_a_time(lines, strictly=True):
            found.append(f"one turn: {customer.conversation_id} was written to outside a turn")
        for tab in customer.tabs:
            for visit in tab.visits:
                found += _delivery(customer.conversation_id, visit, transcript)
        found += _handled(customer.conversation_id, lines, events)
        if customer.extensions:
            found += _mailbox(customer.jobs, transcript)
        by_job = _by_job(lines)
        for job in customer.jobs:
            found += _outcome(job, by_job[job.name], payments[job.name], runs)
    return found


def _keys(calls):
    pairs = {((call["job"], call["step"]), call["key"]) for call in calls}
    if not len(pairs) == len({step for step, _ in pairs}) == len({key for _, key in pairs}):
        yield "steps: a step ran under two idempotency keys, or two steps shared one"


def _is_typed(frame):
    return frame["type"] == "text" and frame["from"] == "user"


def _one_turn_at_a_time(frames, *, strictly):
    """Starts and ends alternate. In the stored order, a turn's frames also lie between the two."""
    running = False
    for frame in frames:
        if frame["type"] == "run":
            if running == (frame["data"]["status"] == "started"):
                return False
            running = not running
        elif "handling" in frame or "posted" in frame:
            pass  # These may come at any time.
        elif strictly and running == (_is_typed(frame) or frame["type"] == "interrupt_resolved"):
            return False
    return True


def _delivery(conversation_id, visit, transcript):
    seen = [frame for frame in visit.frames if "seq" in frame]
    seqs = {frame["seq"] for frame in seen}
    expected = [
        frame
        for frame in transcript[visit.watermark : max(seqs, default=0)]
        if frame["seq"] in seqs or not (_is_typed(frame) and frame["id"] in visit.typed)
    ]
    if seen != expected:
        yield f"delivery: a socket of {conversation_id} did not get the transcript after {visit.watermark}"
    if not _one_turn_at_a_time(visit.frames, strictly=False):
        yield f"delivery: a socket of {conversation_id} missed a run frame, or got one twice"


def _handled(conversation_id, lines, events):
    ends = sum(frame["type"] == "run" and frame["data"]["status"] != "started" for frame in lines)
    own = [event for event in events if event["conversation"] == conversation_id and not event["failed"]]
    turns = [event["turn"] for event in own if event["name"] == "turn_ended"]
    if list(dict.fromkeys(turns)) != list(range(1, ends + 1)) or own[0]["name"] != "conversation_started":
        yield f"outbox: the handler missed an event of {conversation_id}, or had one out of order"


def _mailbox(jobs, transcript):
    """`_outcome` finds a message without a reply, and a reply that came from another message's event."""
    texts = [frame for frame in transcript if frame["type"] == "text"]
    posts = Counter(_job_of(frame) for frame in texts if "posted" in frame)
    if posts != Counter(f"{job.name}p" for job in jobs if "remind" in job.script):
        yield "mailbox: a delayed post came twice, or not at all"
    accepted = [_job_of(frame) for frame in texts if _is_typed(frame)]
    answered = [_job_of(frame) for frame in texts if frame["from"] == "bot" and "posted" not in frame]
    if accepted != answered:
        lost = [name for name in accepted if name not in answered]
        yield (
            f"mailbox: {lost} had no turn"
            if lost
            else "mailbox: messages had their turns twice or out of order"
        )


def _job_of(text):
    return text["data"]["text"].split()[0]


def _by_job(lines):
    by_job, job, queued = defaultdict(list), None, {}
    for frame in lines:
        if frame.get("handling") == "queued":
            queued[frame["id"]] = frame
        elif "posted" not in frame:
            frame = queued[frame["data"]["messageId"]] if "messageId" in frame.get("data", ()) else frame
            job = _job_of(frame) if _is_typed(frame) else job
            by_job[job].append(frame)
    return by_job


def _outcome(job, frames, payments, runs):
    words = job.script.split()
    texts = [frame["data"]["text"] for frame in frames if frame["type"] == "text"]
    answers = [frame["data"]["answer"] for frame in frames if frame["type"] == "interrupt_resolved"]
    pauses = sum(frame["type"] == "interrupt" for frame in frames)
    if not pauses == len(answers) == sum(map(words.count, ("ask", "wait", "nap"))):
        yield f"pause: {job.name} paused {pauses} times, and was answered {answers}"
    endings = ["declined"] if answers == ["no"] else ["done", "in doubt"] if "once" in words else ["done"]
    if texts not in ([f"{job.name} {job.script}", f"{job.name} {ending}"] for ending in endings):
        yield f"one turn: {job.name} should have one message and one reply, and has {texts}"
    if payments != (due := 0 if answers == ["no"] else words.count("pay")):
        yield f"steps: {job.name} was paid {payments} times, not {due}"
    results = defaultdict(set)
    for trace in (frame["data"] for frame in frames if frame["type"] == "tool_call"):
        if trace["status"] == "completed":
            results[trace["name"]].add(trace["result"])
    # Every run of a step returns a value of its own, and a trace shows it only once it is recorded.
    for step in (step for step, values in results.items() if len(values) > 1):
        yield f"steps: {step} of {job.name} ran again after it was recorded"
    if "once" in words and runs[job.name, f"once{words.index('once')}"] > 1:
        yield f"steps: the at_most_once step of {job.name} ran twice"
