"""The two ends of a request, for each protocol that the service speaks."""
