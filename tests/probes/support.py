from tests.servers import of_type

APPROVED = {"approved": True}


def add_order(site, id, total):
    site.sql("INSERT INTO shop_order VALUES (?, 'Mug', ?, 'EUR', 'delivered')", id, total)


def refunds(site, id):
    return [amount for (amount,) in site.sql("SELECT amount FROM shop_refund WHERE order_id = ?", id)]


def approve_as_admin(site, example, tab, asked, amount):
    answers = {asked["id"]: {**APPROVED, "data": {"amount": amount}}}
    site.python(
        "from django.contrib.auth.models import User\n"
        f"from demo_project.examples.{example} import app\n"
        f"app.answer({tab.conversation_id!r}, {answers}, User.objects.get(username='admin'))"
    )


def traces(frames):
    return [(frame["data"]["name"], frame["data"]["status"]) for frame in of_type(frames, "tool_call")]


def shown(frames, component):
    """The props of each chunk that shows this component."""
    chunks = [frame["chunk"] for frame in of_type(frames, "genui")]
    return [chunk["props"] for chunk in chunks if chunk.get("component") == component]


def pause(frames):
    [interrupt] = of_type(frames, "interrupt")
    return interrupt
