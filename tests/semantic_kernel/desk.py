"""The refund desk. The environment tells OpenAI's client where its server is."""

from semantic_kernel.agents import ChatCompletionAgent
from semantic_kernel.connectors.ai.open_ai import OpenAIChatCompletion
from semantic_kernel.functions import kernel_function

from demo_project.shop.models import Refund
from mekik_django import MekikApp, mekik
from mekik_django.approvals import Approval
from mekik_django.semantic_kernel import add_filter


class Shop:
    @kernel_function(description="Refund an order.")
    async def refund(self, order_id: str, amount: float) -> str:
        def pay():
            Refund.objects.create(order_id=order_id, amount=str(amount))

        await mekik.get_context().step("pay", pay, atomic=True)
        return f"Refunded {amount}."


agent = ChatCompletionAgent(service=OpenAIChatCompletion(ai_model_id="gpt-5"), name="desk", plugins=[Shop()])
add_filter(agent.kernel, approvals={"refund": Approval(permission="shop.approve_refund")})


async def desk(ctx, text):
    return str(await agent.get_response(text))


app = MekikApp(desk)
