"""Adapters for other libraries. Each imports its own host, and nothing else imports them."""
