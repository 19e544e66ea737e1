import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware

from mekik_django import MekikApp
from mekik_django.agents import Policy, Tool
from mekik_django.engine.worker.serving import stop_workers
from tests.agents.support import agent_app


@pytest.fixture(autouse=True)
async def _engine(transactional_db):
    yield
    await stop_workers(grace=0)


def pay() -> str:
    """Pay the bill."""
    return "paid"


@pytest.fixture(params=["run_agent", "langgraph"])
def make_agent(request):
    """Builds an app whose agent has the tool `pay`, which the customer must approve."""

    def make(model, **options):
        if request.param == "langgraph":
            agent = create_agent(model, [pay], middleware=[HumanInTheLoopMiddleware({"pay": True})])
            return MekikApp(agent, name="agent", **options)
        return agent_app(model, [Tool(pay, policy=Policy(approve=True))], app={"orm": True, **options})

    return make
