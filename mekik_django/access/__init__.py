"""Who a caller is, how fast they may call, and what they may decide."""
