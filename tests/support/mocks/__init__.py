"""Mocks of the stores' services on 127.0.0.1, for their real client libraries to talk to."""
