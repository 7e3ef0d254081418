"""Experiments on how good the uncertainty is; see docs/studies.md."""
