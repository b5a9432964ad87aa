"""Follows the agents' steps, and picks the runs whose progress a chat is shown."""

import logging
from contextlib import closing

from heartbeatd.base.errors import describe
from heartbeatd.base.routes import Route
from heartbeatd.config.gateway import GatewaySettings
from heartbeatd.gateway.access import Access
from heartbeatd.gateway.agents import AgentHandle
from heartbeatd.gateway.outbound.progress.messages import ProgressMessages
from heartbeatd.gateway.outbound.progress.view import RunView
from heartbeatd.mail.ledger import PEOPLE
from heartbeatd.mail.progress import ProgressFollower, Step

log = logging.getLogger(__name__)


class ChatProgress:
    """Hands each run that answers a chat to the progress messages."""

    def __init__(self, settings: GatewaySettings, access: Access, messages: ProgressMessages) -> None:
        self._access = access
        self._messages = messages
        self._channels = {channel for channel, section in settings.chat_sections.items() if section.progress == "edit"}

    async def follow(self, agent: AgentHandle) -> None:
        if not self._channels:
            return
        runs: dict[tuple[str, str], RunView | None] = {}  # A pool has one for each member.
        try:
            with agent.progress_bell() as bell, closing(ProgressFollower(agent.paths.progress)) as follower:
                while True:
                    for step in follower.read():
                        member = step.host, step.agent
                        runs[member] = self._take(agent, runs.get(member), step)
                    await bell.wait()
        except OSError as error:
            log.warning("Cannot show the progress of %s until a reload: %s", agent.name, describe(error))
        finally:
            for run in filter(None, runs.values()):
                run.has_ended = True

    def _take(self, agent: AgentHandle, run: RunView | None, step: Step) -> RunView | None:
        """Returns the run that is shown after this step."""
        is_of_the_run = run is not None and not run.has_ended and run.id == step.id
        if step.event == "started" and not (step.steered and is_of_the_run):
            if run:
                run.has_ended = True
            if not self._is_shown(agent, step):
                return None
            run = RunView(step)
            self._messages.show(agent, Route(step.route), run)
        elif run and is_of_the_run:
            run.add(step)
            run.has_ended = step.event == "finished"
        return run

    def _is_shown(self, agent: AgentHandle, started: Step) -> bool:
        """Nobody waits for a beat or a job, and most of them have nothing to say."""
        route = Route(started.route)
        return (
            started.source == PEOPLE
            and route.channel in self._channels
            and not self._access.objection_to(agent.name, agent.routes, route)
        )
