"""The `flashbald` command."""
