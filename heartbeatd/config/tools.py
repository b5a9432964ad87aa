"""The `[tools]` settings."""

from typing import Annotated

from heartbeatd.config.files import Section, about
from heartbeatd.config.values import Period


class Tools(Section, frozen=True):
    """The tools that heartbeatd itself gives the agent."""

    enabled: Annotated[bool, about("Let the agent schedule, send, report and remember. `init` writes `true`.")] = False
    delegate: Annotated[tuple[str, ...], about("The agents that this one may hand work to.")] = ()
    max_delegations: Annotated[int, about("How often it may delegate for one piece of work.", ge=1)] = 8
    max_jobs: Annotated[int, about("The most jobs that the agent may have made itself.", ge=0)] = 50
    min_every: Annotated[Period, about("The shortest time between two runs of such a job.")] = Period(300)
