from support.stores import relays, s3, served, web

__all__ = ["relays", "s3", "served", "web"]
