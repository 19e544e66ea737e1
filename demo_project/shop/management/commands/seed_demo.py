from typing import Any

from django.contrib.auth.models import Permission, User
from django.core.management.base import BaseCommand

from demo_project.shop.models import Order

ORDERS = [
    ("ORD-42", "Espresso grinder", "249.90"),
    ("ORD-43", "Linen apron", "34.00"),
    ("ORD-44", "Cast-iron pan", "79.50"),
    ("ORD-45", "Copper kettle", "119.00"),
    ("ORD-46", "Chef's knife", "96.00"),
    ("ORD-47", "Pepper mill", "28.00"),
    ("ORD-48", "Salad bowl", "41.50"),
    ("ORD-77", "Dual-boiler espresso machine", "1890.00"),
    ("ORD-78", "Stand mixer", "649.00"),
]
#: All that it takes to work the inbox, and to take a conversation over.
MANAGER_PERMISSIONS = {"shop": ["approve_refund"], "mekik_django": ["view_interrupt", "change_conversation"]}


class Command(BaseCommand):
    help = "Create the demo's orders, and its three logins. What exists is left as it is."

    def handle(self, *args: Any, **options: Any) -> None:
        for id, item, total in ORDERS:
            Order.objects.get_or_create(id=id, defaults={"item": item, "total": total})
        if not User.objects.filter(username="admin").exists():
            User.objects.create_superuser("admin", password="admin")
        for name in "manager", "deputy":
            if not User.objects.filter(username=name).exists():
                manager = User.objects.create_user(name, password=name, is_staff=True)
                for app, codenames in MANAGER_PERMISSIONS.items():
                    manager.user_permissions.add(
                        *Permission.objects.filter(content_type__app_label=app, codename__in=codenames)
                    )
        if options["verbosity"]:
            self.stdout.write(
                "Logins: admin (may do anything), manager and deputy (decide refunds, take over)"
            )
            self.stdout.write("Each password is the same as the name.")
