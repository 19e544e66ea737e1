"""Gets a running turn's frames, steps and checkpoints into the storage, in order and under its lease."""
