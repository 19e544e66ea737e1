from decimal import Decimal

from django import forms


class RefundForm(forms.Form):
    """A manager may lower the amount that was asked for, but not raise it."""

    amount = forms.DecimalField(label="Amount to refund", min_value=Decimal("0.01"), decimal_places=2)

    def clean_amount(self) -> Decimal:
        amount: Decimal = self.cleaned_data["amount"]
        asked = self.fields["amount"].to_python(self.initial["amount"])
        if asked is not None and amount > asked:
            raise forms.ValidationError(f"At most {asked} can be refunded.")
        return amount.quantize(Decimal("0.01"))
