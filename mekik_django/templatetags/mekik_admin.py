from django import template

from mekik_django.integration.form_fields import with_zone
from mekik_django.protocol.attachments import PICTURE_TYPES
from mekik_django.protocol.frames import Frame

register = template.Library()
register.filter("with_zone", with_zone)


@register.filter
def is_picture(file: Frame) -> bool:
    return file["contentType"] in PICTURE_TYPES
