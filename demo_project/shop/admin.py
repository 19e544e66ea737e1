from django.contrib import admin

from demo_project.shop.models import Order, Refund

admin.site.register(Order, list_display=["id", "item", "total", "currency", "status"])
admin.site.register(Refund, list_display=["order", "amount", "created_at"])
