from django.db import models


class Order(models.Model):
    id = models.CharField(primary_key=True, max_length=20)
    item = models.CharField(max_length=100)
    total = models.DecimalField(max_digits=8, decimal_places=2)
    currency = models.CharField(max_length=3, default="EUR")
    status = models.CharField(max_length=20, default="delivered")

    def __str__(self) -> str:
        return self.id


class Refund(models.Model):
    order = models.ForeignKey(Order, models.PROTECT, related_name="refunds")
    amount = models.DecimalField(max_digits=8, decimal_places=2)
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        permissions = [("approve_refund", "Can approve a large refund")]

    def __str__(self) -> str:
        return f"{self.amount} for {self.order_id}"
