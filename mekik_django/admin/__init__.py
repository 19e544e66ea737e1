"""The admin, as the operator's console."""
