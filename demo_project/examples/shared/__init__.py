"""What the model-driven examples share: the model, its stand-in scripts, and three groups of tools."""
