"""What the benchmark asks of a server. The user's text is a command:

stream N MS   stream the tokens "0 ", "1 " and so on, N in all, each after a pause of MS milliseconds
clock N MS    the same, but each token also says when it was emitted: "0@1767225600.123 "
steps N       record N steps
anything else is a short turn

Each turn ends with a reply that repeats the command.

The agents of other frameworks take no commands. Their fake model streams the user's text backwards.
"""

import asyncio
import random
import re
import string
import time


class WrongAnswer(Exception):
    pass


async def tokens(command):
    verb, *arguments = command.split()
    if verb in ("stream", "clock"):
        count, milliseconds = map(int, arguments)
        for number in range(count):
            if milliseconds:
                await asyncio.sleep(milliseconds / 1000)
            yield f"{number} " if verb == "stream" else f"{number}@{time.time()} "


def answer_to(question):
    """The fake model's tokens: one for each word."""
    return re.findall(r"\S+ ?", question[::-1])


def check_answer(question, answer):
    if answer != question[::-1]:
        raise WrongAnswer(f"{question!r} was answered with {answer!r}")


def noise(length):
    """One word that the database cannot compress."""
    return "".join(random.choices(string.ascii_letters, k=length))
