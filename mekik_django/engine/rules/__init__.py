"""What may happen to a conversation, as plain functions that fill a draft. They do no I/O of their own."""
