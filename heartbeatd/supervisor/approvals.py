"""Permission requests never hang: each is denied at once, or waits a limited time for a person."""

import asyncio
import json
import logging
import os
import time
from contextlib import suppress
from typing import NamedTuple

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.base.events import Event
from heartbeatd.base.routes import Route
from heartbeatd.base.text import clip, printable
from heartbeatd.claude.events import PermissionAsked
from heartbeatd.claude.permissions import PermissionRequest, describe_input, rule_for
from heartbeatd.claude.session import Session
from heartbeatd.mail import outbox
from heartbeatd.mail.ledger import PEOPLE, Entry
from heartbeatd.mail.message import Message
from heartbeatd.mail.outbox import Line
from heartbeatd.mail.status import INPUT_IN_STATUS, Approval
from heartbeatd.mail.verdicts import Verdict, note_verdict
from heartbeatd.store import durable
from heartbeatd.supervisor.events import ApprovalAsked, StatusChanged
from heartbeatd.supervisor.services import Services

log = logging.getLogger(__name__)

_TELL_THE_SENDER = "Do not work around it. If the request cannot be met without it, say so in your reply."
_INPUT_SHOWN = 3000
_DENIALS_SHOWN = 5


class _Waiting(NamedTuple):
    """A request that a person has been asked about."""

    approval: Approval
    request: PermissionRequest
    timer: asyncio.TimerHandle


class Approvals:
    """The permission requests of one run."""

    def __init__(self, services: Services, entry: Entry, session: Session) -> None:
        self._services = services
        self._entry = entry
        self._session = session
        self._waiting: dict[str, _Waiting] = {}
        self._unanswered: list[PermissionRequest] = []

    def on_event(self, event: Event) -> None:
        if isinstance(event, PermissionAsked):
            self._on_request(event.request)

    @property
    def waiting(self) -> list[Approval]:
        return [each.approval for each in self._waiting.values()]

    def decide(self, id: str, allow: bool) -> str:
        """`id` starts a request's id, or the message's own if only one request waits."""
        found = [key for key in self._waiting if key.startswith(id)]
        found = found or list(self._waiting if self._entry.id.startswith(id) else ())
        if len(found) != 1:
            known = ", ".join(self._waiting) or "none"
            raise HeartbeatError(f"cannot decide on {id}: it does not name one waiting request. Waiting: {known}")
        request = self._stop_waiting(found[0], "approved" if allow else "denied")
        self._session.answer(request, allow, f"A person denied this. {_TELL_THE_SENDER}")
        log.info("Request %s for %s was %s", found[0], request.tool, "approved" if allow else "denied")
        return f"{'Approved' if allow else 'Denied'} {request.tool}: {clip(request.input, 200)}"

    def close(self) -> None:
        for id in list(self._waiting):
            self._stop_waiting(id, "run_ended")

    def denied(self) -> list[str]:
        """Each call that was denied, by whatever means."""
        by_rule = (f"{call.tool}: {describe_input(call.input)}" for call in self._session.progress.denied)
        asked = (f"{request.tool}: {request.input}" for request in self._unanswered)
        return [clip(call, 300) for call in dict.fromkeys((*asked, *by_rule))][:_DENIALS_SHOWN]

    def report(self) -> list[Line]:
        """One notice for all that a rule would have allowed. In `dontAsk` mode only the transcript knows of it."""
        wanted = {(request.tool, request.input): request.rules for request in self._unanswered}
        if self._session.launch.claude.permission_mode == "dontAsk":
            calls = self._session.progress.denied
            wanted |= {(tool, describe_input(given)): (rule_for(tool, given),) for _, tool, given in calls}
        if not wanted or self._entry.source != PEOPLE:
            return []
        shown = list(wanted.items())[:_DENIALS_SHOWN]
        calls_text = "".join(f"  {tool}: {printable(clip(given, 300))}\n" for (tool, given), _ in shown)
        rules = list(dict.fromkeys(clip(rule, 300) for _, some in shown for rule in some))
        denial = f"Permission was denied for:\n{calls_text}"
        advice = (
            f"To allow this, extend the list under [claude] in {self._services.paths.settings},\n"
            f"then run `systemctl --user reload heartbeat@{self._services.paths.name}`:\n"
            f"  allow = {json.dumps(rules, ensure_ascii=False)}"
        )
        message, notify = self._entry.message, self._services.settings.notify
        if notify == message.route or not (notify or message.is_from_a_chat):
            return [outbox.answer(message, "notice", denial + advice)]
        # Those in a chat cannot edit settings. They learn from the reply what could not be done.
        return [outbox.announce(notify, "notice", denial + advice, reply_to=message.id)]

    def _on_request(self, request: PermissionRequest) -> None:
        if patience := self._services.settings.claude.approvals:
            with suppress(OSError):  # If nobody can be asked, it is denied.
                self._ask(request, patience)
                return
        self._deny(request, "This agent runs unattended, and no permission rule allows this.")

    def _ask(self, request: PermissionRequest, patience: float) -> None:
        id, name, message = os.urandom(3).hex(), self._services.paths.name, self._entry.message
        given = printable(request.input)
        if len(given) > INPUT_IN_STATUS:
            durable.replace(self._services.paths.requests / id, given.encode())
        if len(given) > _INPUT_SHOWN:
            given = f"{given[:_INPUT_SHOWN]}\n[{len(given) - _INPUT_SHOWN:,} more characters are NOT shown]"
        text = (
            f"{name} asks to use {request.tool} (request {id}):\n{given}\n\n"
            f"Answer within {patience}: `heartbeatctl approve {name} {id}` or `heartbeatctl deny {name} {id}`."
        )
        lines = self._services.queue.notices_about(self._as_its_askers(), text, approval=id)
        with self._services.queue.change() as ledger:
            ledger.unsent += lines
        route = f"{lines[-1].channel}:{lines[-1].channel_id}"
        approval = Approval(id, message.id, route, request.tool, clip(given, INPUT_IN_STATUS), time.time() + patience)
        timer = asyncio.get_running_loop().call_later(patience, self._time_out, id)
        self._waiting[id] = _Waiting(approval, request, timer)
        self._services.events.publish(ApprovalAsked(approval))
        log.warning("Request %s for %s waits for approval", id, request.tool, extra={"message_id": message.id})

    def _as_its_askers(self) -> Entry:
        """A job or task that a chat asked for asks whom a message from that chat would."""
        if not self._entry.chat:
            return self._entry
        chat = Route(self._entry.chat)
        return Entry(Message(self._entry.id, "", channel=chat.channel, channel_id=chat.address))

    def _time_out(self, id: str) -> None:
        self._deny(self._stop_waiting(id, "timed_out"), "Nobody approved this in time.")

    def _deny(self, request: PermissionRequest, why: str) -> None:
        self._unanswered.append(request)
        self._session.answer(request, False, f"Permission denied. {why} {_TELL_THE_SENDER}")
        log.warning("Denied a request for %s. %s", request.tool, why, extra={"message_id": self._entry.id})

    def _stop_waiting(self, id: str, verdict: Verdict) -> PermissionRequest:
        waiting = self._waiting.pop(id)
        waiting.timer.cancel()
        with suppress(OSError):
            (self._services.paths.requests / id).unlink()
        note_verdict(self._services.paths, id, verdict)
        self._services.events.publish(StatusChanged())
        return waiting.request
