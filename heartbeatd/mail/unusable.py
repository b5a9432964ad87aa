"""Telling a broken inbox, outbox or other file from a disk that is full."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

_OF_THE_DISK = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EIO)
_OF_ONE_FILE = (errno.EWOULDBLOCK, errno.EINVAL, errno.EISDIR, errno.ENOTDIR, errno.ELOOP)
Mailbox = Literal["inbox", "outbox"]


class Unusable(OSError):
    """The inbox or the outbox cannot be used, though the agent's other files may be fine."""

    def __init__(self, mailbox: Mailbox, error: OSError) -> None:
        super().__init__(error.errno, error.strerror, error.filename)
        self.mailbox = mailbox


def cause_of(error: OSError) -> str:
    """The cause of the block that this error brings."""
    if isinstance(error, Unusable):
        return error.mailbox
    return "state_file" if error.errno in _OF_ONE_FILE else "disk"


@contextmanager
def using(mailbox: Mailbox) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in _OF_THE_DISK:
            raise
        raise Unusable(mailbox, error) from None
