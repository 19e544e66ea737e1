from django.apps import AppConfig

from mekik_django.signals import interrupt_opened


class ShopConfig(AppConfig):
    name = "demo_project.shop"

    def ready(self) -> None:
        from demo_project.shop.mail import tell_managers

        interrupt_opened.connect(tell_managers)
