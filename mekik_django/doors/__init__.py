"""What the A2A and MCP doors share: HTTP, JSON-RPC, who the caller is, and a turn's result."""
