"""Serves an attachment so that a browser runs nothing in it: a picture is shown, and the rest is saved."""

from collections.abc import AsyncIterator
from typing import IO

from asgiref.sync import sync_to_async
from django.core.handlers.asgi import ASGIRequest
from django.http import FileResponse, Http404, HttpRequest

from mekik_django.protocol.attachments import PICTURE_TYPES, Attachment
from mekik_django.uploads.file_types import UNKNOWN

CHUNK_BYTES = 256 * 1024
HEADERS = {
    "Cache-Control": "private, no-store",
    "Content-Security-Policy": "default-src 'none'; sandbox",
    "Cross-Origin-Resource-Policy": "same-site",
    "X-Content-Type-Options": "nosniff",
}


def download(request: HttpRequest, attachment: Attachment) -> FileResponse:
    try:
        file = attachment.open()
    except FileNotFoundError:
        raise Http404("The file is no longer in its storage.") from None
    is_picture = attachment.content_type in PICTURE_TYPES
    response = FileResponse(
        file,
        as_attachment=not is_picture,
        filename=attachment.name,
        content_type=attachment.content_type if is_picture else UNKNOWN,
        headers=HEADERS,
    )
    if isinstance(request, ASGIRequest):
        # Under ASGI, Django would read the whole file into memory before it sent any of it. The response
        # still closes the file.
        response.streaming_content = _chunks(file)
    return response


async def _chunks(file: IO[bytes]) -> AsyncIterator[bytes]:
    while chunk := await sync_to_async(file.read)(CHUNK_BYTES):
        yield chunk
