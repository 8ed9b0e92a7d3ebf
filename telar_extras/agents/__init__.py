"""What telar does for an agent's client: its hooks, its shell lines and its MCP tools."""
