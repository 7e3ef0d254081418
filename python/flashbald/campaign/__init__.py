"""A labelling loop that can stop at any moment, and go on from its file."""

from flashbald.campaign.campaign import Campaign

__all__ = ["Campaign"]
