from django.contrib import admin
from django.urls import include, path

from mekik_django import MekikApp, mekik
from mekik_django.api import conversation_urls
from mekik_django.auth import Identity
from mekik_django.uploads import Uploads, upload_urls


async def desk(ctx, text):
    if text == "refund":
        await mekik.decide(ctx, "Refund?", permission="shop.approve_refund")
    return "Noted."


def by_token(credential):
    return credential.token and Identity(credential.token, tenant="acme")


app = MekikApp(desk, name="files", uploads=Uploads(max_bytes=2000, max_files=1))
token_app = MekikApp(desk, name="any/file", uploads=Uploads(types=["*/*"]), authenticator=by_token)

urlpatterns = [
    path("admin/", admin.site.urls),
    path("api/", include(conversation_urls(app))),
    path("chat/", include([*upload_urls(app), *upload_urls(token_app)])),
]
