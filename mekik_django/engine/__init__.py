"""The conversation engine: turns, pauses, connections and the ports they use. It imports no Django."""
