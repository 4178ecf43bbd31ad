"""A series of audits: history, arrivals and webhooks."""
