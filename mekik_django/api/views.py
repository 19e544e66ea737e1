"""The views show only what the owner's socket would: never a staff form, its answer, or a failure's text."""

from collections.abc import Sequence
from typing import Any

from django.db.models import QuerySet
from rest_framework import generics, serializers
from rest_framework.exceptions import NotFound
from rest_framework.pagination import PageNumberPagination
from rest_framework.renderers import JSONRenderer
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.utils.urls import replace_query_param

from mekik_django.api.owners import own_conversations
from mekik_django.app import MekikApp, environment
from mekik_django.conf import mekik_settings
from mekik_django.models import Conversation
from mekik_django.protocol.wire import clean_id
from mekik_django.stores.transcript import frames_after


class AsciiRenderer(JSONRenderer):
    # UTF-8 cannot carry half a surrogate pair, and a transcript can.
    ensure_ascii = True


class Pages(PageNumberPagination):
    page_size = 50


class ConversationSerializer(serializers.ModelSerializer[Conversation]):
    turns = serializers.IntegerField(source="turn_number")

    class Meta:
        model = Conversation
        fields = ["id", "app", "title", "state", "turns", "last_seq", "created_at", "updated_at"]


class FramesQuery(serializers.Serializer[None]):
    after = serializers.IntegerField(min_value=0, default=0)
    limit = serializers.IntegerField(min_value=1, max_value=1000, default=200)


class OwnConversations(generics.GenericAPIView[Conversation]):
    apps: Sequence[MekikApp] = ()
    filter_backends = ()
    pagination_class = Pages
    # `perform_authentication` turns away whoever owns nothing here.
    permission_classes = ()
    renderer_classes = [AsciiRenderer]
    serializer_class = ConversationSerializer

    def perform_authentication(self, request: Request) -> None:
        self._own = own_conversations(request, self.apps)

    def get_queryset(self) -> QuerySet[Conversation]:
        return (
            Conversation.objects.using(mekik_settings().database)
            .filter(self._own)
            .order_by("-updated_at", "id")
        )

    def get_object(self) -> Conversation:
        id = clean_id(self.kwargs["pk"])
        found = self.get_queryset().filter(id=id).first()
        # The ids are compared again here, because MariaDB's `=` ignores letter case.
        if found is None or found.id != id:
            raise NotFound("No such conversation.")
        return found


class ConversationList(OwnConversations, generics.ListAPIView[Conversation]):
    """Your conversations, the most recently active first."""


class ConversationDetail(OwnConversations, generics.DestroyAPIView[Conversation]):
    """One conversation, with its open interrupts."""

    def get(self, request: Request, **kwargs: Any) -> Response:
        conversation = self.get_object()
        pauses = environment.default_storage().conversations.pauses(conversation.id)
        pending = [{"id": pause.id, "data": pause.shown} for pause in pauses]
        return Response({**self.get_serializer(conversation).data, "pending": pending})


class Frames(OwnConversations):
    """The frames whose `seq` is greater than `after`, as a socket would replay them."""

    def get(self, request: Request, **kwargs: Any) -> Response:
        conversation = self.get_object()
        query = FramesQuery(data=request.query_params)
        query.is_valid(raise_exception=True)
        frames = frames_after(conversation, query.validated_data["after"], query.validated_data["limit"])
        next_url = None
        if frames and (seq := frames[-1]["seq"]) < conversation.last_seq:
            next_url = replace_query_param(request.build_absolute_uri(), "after", seq)
        return Response({"next": next_url, "results": frames})
