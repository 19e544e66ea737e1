from django import template

from mekik_django.integration.form_fields import with_zone

register = template.Library()
register.filter("with_zone", with_zone)
