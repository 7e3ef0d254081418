"""Labelling campaigns with each method, as jobs that go on from where they stopped."""
