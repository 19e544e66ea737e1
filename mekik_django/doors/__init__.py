"""Parts that the ways into a conversation share: a socket's sender, HTTP, JSON-RPC and a turn's result."""
