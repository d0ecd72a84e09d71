"""The generator, and draws from distributions."""
