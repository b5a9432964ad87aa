"""Why no session can start."""

from heartbeatd.base.errors import HeartbeatError


class CannotLaunch(HeartbeatError):
    """No session can start. `cause` names the block that this brings."""

    def __init__(self, cause: str, detail: str) -> None:
        super().__init__(detail)
        self.cause = cause


class Shut(CannotLaunch):
    """The workspace may well exist, but this user lacks a permission."""
