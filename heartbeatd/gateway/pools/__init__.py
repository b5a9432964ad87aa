"""Pools: several agents on one queue. The gateway is each pool's daemon.

The *desk* of the host that took a message keeps it, posts it to a member, and is the only one that can close it. The
*crew* of a host gives messages to its members, and reports what they do. A crew *calls* a desk and gets an *answer*:
directly on one host, and through NATS between two. Both state how things are, so either can be lost or repeated.
"""
