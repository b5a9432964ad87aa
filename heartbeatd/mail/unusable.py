"""Telling a broken inbox or outbox from a disk that is full."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

_OF_THE_DISK = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EIO)
Mailbox = Literal["inbox", "outbox"]


class Unusable(OSError):
    """The inbox or the outbox cannot be used, though the agent's other files may be fine."""

    def __init__(self, mailbox: Mailbox, error: OSError) -> None:
        super().__init__(error.errno, error.strerror, error.filename)
        self.mailbox = mailbox


@contextmanager
def using(mailbox: Mailbox) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in _OF_THE_DISK:
            raise
        raise Unusable(mailbox, error) from None
