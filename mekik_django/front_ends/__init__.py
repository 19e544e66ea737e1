"""What the doors for React front ends share. `agui/` and `ai_sdk/` only translate."""
