"""What the ways into a conversation are built from: sockets, guarded HTTP, JSON-RPC and a turn's result."""
