"""The `[worktree]` settings."""

from typing import Annotated

from heartbeatd.base.text import DAY
from heartbeatd.config.files import Section, about
from heartbeatd.config.values import Period


class Worktree(Section, frozen=True):
    """Where messages and tasks work, if not in the workspace itself."""

    enabled: Annotated[
        bool, about("Give each thread, and each message or task without one, its own branch and worktree.")
    ] = False
    base: Annotated[str, about("What a branch is cut from, as it is when the work starts.", pattern=r"^[^-]")] = "HEAD"
    copy: Annotated[
        tuple[str, ...], about("Ignored files to bring along, beside those that `.worktreeinclude` lists.")
    ] = ()
    setup: Annotated[str, about("A shell command that makes a worktree ready, such as `uv sync`.")] = ""
    setup_limit: Annotated[Period, about("End that command after this long.")] = Period(600)
    keep: Annotated[Period, about("Then a worktree's folder goes. A branch that is not merged never does.")] = Period(
        14 * DAY
    )
