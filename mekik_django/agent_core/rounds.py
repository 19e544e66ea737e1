"""A round is one request to a model, with its reply: the text that it shows, its usage, and how it ended."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from mekik_django.agent_core.endings import CUT_OFF_TEXT, REFUSED_TEXT, Ending, IncompleteReply
from mekik_django.agent_core.memory import note_refusal
from mekik_django.mekik.context import Context
from mekik_django.mekik.model_calls import ModelCall
from mekik_django.mekik.output import stream_text


class Speech:
    """Shows the text of a model's successive rounds, each as a paragraph of its own."""

    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._has_spoken = False

    async def show(self, text: str, *, begins: bool) -> None:
        """`begins` says that this is the first text of its round."""
        await stream_text(self._ctx, f"\n\n{text}" if begins and self._has_spoken else text)
        self._has_spoken = True


class Round:
    """A round that another framework makes. Its adapter reports here what the model sends."""

    def __init__(self, ctx: Context, speech: Speech | None) -> None:
        self.text = ""
        self.shown = ""
        #: The ids of the calls that must not run.
        self.cut_off_calls: Sequence[str] = ()
        self._ctx = ctx
        self._speech = speech
        self._reported: dict[str, Any] = {"tokens": None}

    def keep_quiet(self) -> None:
        """Do not show this round's text, because it is JSON or a guardrail has yet to see it."""
        self._speech = None

    async def received(self, text: str) -> None:
        self.text += text
        if text and self._speech:
            await self._speech.show(text, begins=not self.shown)
            self.shown += text

    @contextmanager
    def accounted(self, model: str, prompt: Iterable[str]) -> Iterator[None]:
        """Wrap the request, to record its span and its usage, even if it is cut off."""
        call, error = ModelCall(model, prompt=prompt), None
        try:
            with call.span.current():
                yield
        except BaseException as raised:
            error = raised
            raise
        finally:
            call.received(self.text)
            call.end(**self._reported, error=error)

    def report(self, tokens: Mapping[str, Any], model: str | None, provider: str | None = None) -> None:
        self._reported = {"tokens": tokens, "model": model, "provider": provider}

    def require_whole(self, ending: Ending, *, too_long: Sequence[str] = (), refusal: str = "") -> None:
        """Raise `IncompleteReply` if the reply was refused or cut off.

        A reply that hit the token limit while making calls is let through if `too_long` has their ids. Those
        calls do not run, and the model is told to try shorter ones.
        """
        if refusal or ending is Ending.REFUSED:
            note_refusal(self._ctx)
            raise IncompleteReply(refusal or REFUSED_TEXT)
        if ending is Ending.CUT_OFF and not too_long:
            raise IncompleteReply(CUT_OFF_TEXT)
        self.cut_off_calls = too_long
