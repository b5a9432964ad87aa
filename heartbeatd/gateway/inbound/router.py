"""Where every chat's messages arrive: who is heard, which agent it is for, and whether it is a command.

Invariant: `receive` returns only when the message is in an inbox, is held on disk, or is known to need neither. Only
then may its service acknowledge it. It waits for no download and no inbox, since other chats' messages are behind it.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from msgspec.structs import replace

from heartbeatd.base.errors import HeartbeatError, UsageError
from heartbeatd.base.routes import Route
from heartbeatd.base.text import mend, one_line
from heartbeatd.config.gateway import GatewaySettings
from heartbeatd.gateway.access import Access
from heartbeatd.gateway.agents import AgentHandle, Agents, NoAgent
from heartbeatd.gateway.health import Health
from heartbeatd.gateway.inbound.approvals import Approvals
from heartbeatd.gateway.inbound.attachments import Attachments
from heartbeatd.gateway.inbound.commands import Chat, Command, command_in, sign_for
from heartbeatd.gateway.inbound.held import HeldMessage, HeldMessages
from heartbeatd.gateway.inbound.models import ChosenModels
from heartbeatd.gateway.inbound.reading import after_new, command_of, message_of
from heartbeatd.gateway.outbound.courier import Courier
from heartbeatd.gateway.paths import GatewayPaths
from heartbeatd.gateway.secrets import explain
from heartbeatd.gateway.services.base import ChatService
from heartbeatd.gateway.services.buttons import answering_a_press
from heartbeatd.gateway.services.messages import ChatMessage
from heartbeatd.mail.message import Message

log = logging.getLogger(__name__)
T = TypeVar("T")

_STRANGERS_AN_HOUR = 100
_PATIENCE = 30  # Times retry_delay. A restart passes unremarked.
_LONGEST_BACK_OFF = 30  # Times retry_delay.
_COMMAND_SECONDS = 0.5  # Enough to keep commands in order, unless a daemon hangs.
_PRESS_SECONDS = 1.5  # A service waits for three.
_NOTHING_TO_READ = "Your message has no text or file that can be passed on. {sign}help lists the commands."


class ChatRouter:
    """Passes each chat message to its agent, answers it as a command, or ignores it."""

    def __init__(
        self,
        settings: GatewaySettings,
        paths: GatewayPaths,
        chats: Mapping[str, ChatService],
        agents: Agents,
        access: Access,
        courier: Courier,
        health: Health,
    ) -> None:
        self._settings = settings
        self._agents = agents
        self._access = access
        self._courier = courier
        self._health = health
        self._held = HeldMessages(paths)
        self._approvals = Approvals(paths, chats, courier, settings.delivery.retry_delay)
        self._models = ChosenModels(paths)
        self._attachments = Attachments(settings, chats, self._answer)
        self._tasks: dict[str, asyncio.Task[Any]] = {}  # By the route that is worked off, or the command's id.
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._strangers: dict[str, float] = {}
        self._timers: dict[str, asyncio.TimerHandle] = {}

    async def receive(self, message: ChatMessage) -> bool:
        """Says whether it was meant for us, by someone who is allowed."""
        section, route = self._settings.chat_sections[message.channel], message.route
        if message.tell_presser:
            self._start(message.id, self._answer_press(message, message.tell_presser))
            return False
        if message.is_from_bot:
            return False
        mapped = self._agent_listed_for(message)
        command = command_of(message)
        is_empty = not (message.text.strip() or message.files or message.outside)
        if is_empty and not message.is_addressed:
            return False
        is_ours = message.in_thread and any(self._access.is_recorded(name, route) for name in self._agents.by_name)
        if not (message.is_addressed or mapped or is_ours or (command and command.is_marked)):
            return False
        if message.user not in section.allow:
            self._note_stranger(message)
            return False
        try:
            agent = self._agents.get(mapped or section.agent)
            chat = self._chat_of(message, agent)
            if self._is_repeat(message, agent):
                return True
            if not (message.attachments or (command and command.is_marked)):
                command = chat.as_answer(message.text, message.our_words) or command
            if is_empty:
                self._answer(message.id, route, _NOTHING_TO_READ.format(sign=sign_for(route)))
            elif command and command.verb == "cancel" and not command.id and (held := self._newest_held(chat)):
                self._answer(held.message.id, route, f"Cancelled {held.message.id}.")
                self._access.note_answered(message.id)
                self._drop(held)
            elif command and command.verb == "new":
                await self._take(after_new(message, command), agent, is_new=True)
            elif command and command.verb == "model":
                answer = self._models.choose(agent.client, self._thread_of(message), command.id, sign_for(route))
                self._answer(message.id, route, answer)
            elif command and chat.means(command):
                if command.verb == "task":  # Its report comes from the agent, which must be allowed to write here.
                    self._access.record(agent.name, route, message.user)
                self._access.note_answered(message.id)  # First: a cancel that is repeated would hit the next message.
                obeying = self._start(message.id, self._obey(message, chat, command))
                await asyncio.wait([obeying], timeout=_COMMAND_SECONDS)
            else:
                await self._take(message, agent)
        except (NoAgent, UsageError) as error:
            self._refuse(message.id, route, error)
        return True

    def resume(self) -> None:
        """Work off what is held, also what an earlier gateway left."""
        for route in self._held.routes:
            if route not in self._tasks or self._tasks[route].done():
                self._start(route, self._work_off(route))

    def close(self) -> None:
        self._approvals.close()
        for task in self._tasks.values():
            task.cancel()
        for timer in self._timers.values():
            timer.cancel()

    def _start(self, key: str, work: Coroutine[Any, Any, T]) -> "asyncio.Task[T]":
        self._tasks = {other: task for other, task in self._tasks.items() if not task.done()}
        self._tasks[key] = asyncio.create_task(work)
        return self._tasks[key]

    def _agent_listed_for(self, message: ChatMessage) -> str | None:
        listed = self._settings.chat_sections[message.channel].chats
        for address in (message.address, message.parent) if listed else ():
            for route in self._access.moves.names(Route.of(message.channel, address)):
                if agent := listed.get(route.address):
                    return agent
        return None

    def _chat_of(self, message: ChatMessage, agent: AgentHandle) -> Chat:
        names = self._access.moves.names(message.written_in)
        if message.is_reached_by_user:
            names.append(Route.of(message.channel, message.user))
        everyone = [each.client for each in self._agents.by_name.values()]
        return Chat(message.written_in, agent.client, everyone, message.route, tuple(names))

    def _is_repeat(self, message: ChatMessage, agent: AgentHandle) -> bool:
        id = message.id
        return agent.has_seen(id) or self._access.was_answered(id) or self._held.has(message.route, id)

    def _newest_held(self, chat: Chat) -> HeldMessage | None:
        """What a bare `cancel` means, if nothing from this chat is running."""
        waiting = [held for route in self._held.routes if chat.holds(route) for held in self._held.line(route)]
        return max(waiting, key=lambda held: held.since) if waiting and not chat.running_message() else None

    def _drop(self, held: HeldMessage) -> None:
        """With its download or transcription, for which the messages behind it would wait."""
        route = held.message.route
        if self._held.line(route)[0] is held and (working := self._tasks.pop(route, None)):
            working.cancel()
        self._held.remove(held)
        self.resume()

    def _thread_of(self, message: ChatMessage) -> str:
        """A chat with a new id keeps its conversation."""
        return str(self._access.moves.names(message.route)[-1])

    def _answer(self, id: str, route: str, text: str) -> None:
        """Once, however often the service repeats the message."""
        if not self._access.was_answered(id):
            self._courier.say(route, text)
            self._access.note_answered(id)

    def _refuse(self, id: str, route: str, why: object) -> None:
        log.error("Cannot pass on a message from %s: %s", route, why)
        self._answer(id, route, f"Your message was not passed on: {why}.")

    async def _obey(self, message: ChatMessage, chat: Chat, command: Command) -> None:
        log.info("User %s gave the command %s in %s", message.user, command.verb, message.route)
        if command.verb in ("approve", "deny"):
            answer = await self._approvals.decide(chat, command, message.author)
        else:
            answer = await asyncio.to_thread(chat.obey, command)
        await self._courier.patiently(partial(self._courier.say, message.route, answer))

    async def _answer_press(self, press: ChatMessage, tell: Callable[[str], Awaitable[None]]) -> None:
        deciding = self._start(f"deciding {press.id}", self._press(press))
        await asyncio.wait([deciding], timeout=_PRESS_SECONDS)
        with answering_a_press():
            await tell(deciding.result() if deciding.done() else "Your answer is on its way to the agent.")

    async def _press(self, press: ChatMessage) -> str:
        section = self._settings.chat_sections[press.channel]
        if press.is_from_bot or press.user not in section.allow:
            self._note_stranger(press)
            return "You are not allowed to answer this request."
        if not (command := command_in(press.text)):
            return "That button is not known."
        try:
            agent = self._agents.get(self._agent_listed_for(press) or section.agent)
        except NoAgent as error:
            return f"Your answer was not passed on: {error}."
        log.info("User %s pressed %s in %s", press.user, command.verb, press.route)
        return await self._approvals.decide(self._chat_of(press, agent), command, press.author)

    async def _take(self, message: ChatMessage, agent: AgentHandle, is_new: bool = False) -> None:
        # A message must not overtake an earlier one that is about to be held.
        async with self._turns.setdefault(message.route, asyncio.Lock()):
            if self._is_repeat(message, agent):
                return
            self._access.record(agent.name, message.route, message.user)
            attachments = tuple(each._replace(name=mend(each.name)) for each in message.files)
            thread = self._thread_of(message)
            if news := self._models.drop_if_barred(agent.client, thread):
                self._courier.say(message.route, news)
            for_inbox = replace(message_of(message, thread), model=self._models.of(agent.client, thread), new=is_new)
            held = HeldMessage(agent=agent.name, user=message.user, message=for_inbox, attachments=attachments)
            if not attachments and not self._held.line(message.route):
                with suppress(HeartbeatError):  # It is tried again once it is held, which also reports the trouble.
                    await self._pass_on(held.message, agent)
                    return
            self._held.add(held)
            self.resume()

    async def _work_off(self, route: str) -> None:
        while line := self._held.line(route):
            held = line[0]
            try:
                await self._persist(held)
            except (NoAgent, UsageError) as error:
                await self._courier.patiently(partial(self._refuse, held.message.id, route, error))
            self._health.working(f"passing on from {route}")
            await self._courier.patiently(partial(self._held.remove, held))

    async def _persist(self, held: HeldMessage) -> None:
        """Until the message is in its inbox, or no longer wanted."""
        route = held.message.route
        message: Message | None = None
        while self._is_wanted(held):
            try:
                agent = self._agents.get(held.agent)
                message = message or await self._attachments.added_to(held, agent.client)
                if self._is_wanted(held):
                    await self._pass_on(message, agent)
                return
            except (NoAgent, UsageError):
                raise
            except (HeartbeatError, OSError) as error:
                if (failures := self._health.failing(f"passing on from {route}", explain(error))) == 1:
                    text = f"{held.agent} cannot take messages, so yours waits. `heartbeatctl gateway status` says why."
                    await self._courier.patiently(partial(self._courier.say, route, text))
                await asyncio.sleep(min(failures, _LONGEST_BACK_OFF) * self._settings.delivery.retry_delay)

    def _is_wanted(self, held: HeldMessage) -> bool:
        """It may have been cancelled, or its sender taken off the allowlist."""
        section = self._settings.chat_sections.get(held.message.channel)
        return section is not None and held.user in section.allow and not self._access.was_answered(held.message.id)

    async def _pass_on(self, message: Message, agent: AgentHandle) -> None:
        if not message.content and not message.new:
            message = replace(message, content="[The sender passed this on without comment]")
        await agent.accept(message)
        route = message.route
        self._health.counts["received", message.channel] += 1
        log.info("Passed a message from %s to %s", route, agent.name, extra={"message_id": message.id})
        if route not in self._timers:
            patience = _PATIENCE * self._settings.delivery.retry_delay
            self._timers[route] = asyncio.get_running_loop().call_later(patience, self._explain_wait, route, agent)

    def _explain_wait(self, route: str, agent: AgentHandle) -> None:
        del self._timers[route]
        status = agent.client.status()
        if status.state in ("stopped", "paused", "blocked") and status.queued:
            with suppress(OSError):
                self._courier.say(route, f"{agent.name} is {status.state}, so your message waits.")

    def _note_stranger(self, message: ChatMessage) -> None:
        self._health.counts["ignored", message.channel] += 1
        now, who = time.monotonic(), Route.of(message.channel, message.user)
        self._strangers = {other: at for other, at in self._strangers.items() if now - at < 3600}
        if who not in self._strangers and len(self._strangers) < _STRANGERS_AN_HOUR:
            self._strangers[who] = now
            log.warning(
                'Ignored %s, who wrote in %s. To allow them, add "%s" to allow in [%s] of gateway.toml, and reload',
                *(repr(one_line(message.author, 60)), message.written_in, message.user, message.channel),
            )
