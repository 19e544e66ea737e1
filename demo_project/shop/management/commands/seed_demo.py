from typing import Any

from django.contrib.auth.models import User
from django.core.management.base import BaseCommand

from demo_project.shop.models import Order

ORDERS = [
    ("ORD-42", "Espresso grinder", "249.90"),
    ("ORD-43", "Linen apron", "34.00"),
    ("ORD-44", "Cast-iron pan", "79.50"),
    ("ORD-45", "Copper kettle", "119.00"),
    ("ORD-77", "Dual-boiler espresso machine", "1890.00"),
    ("ORD-78", "Stand mixer", "649.00"),
]


class Command(BaseCommand):
    help = "Create the demo's orders, and the login admin / admin. What exists is left as it is."

    def handle(self, *args: Any, **options: Any) -> None:
        for id, item, total in ORDERS:
            Order.objects.get_or_create(id=id, defaults={"item": item, "total": total})
        if not User.objects.filter(username="admin").exists():
            User.objects.create_superuser("admin", password="admin")
