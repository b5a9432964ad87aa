"""Makes a held message whole: saves its files, and puts the words of its voice notes into it."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from heartbeatd.client.agent import Client
from heartbeatd.config.gateway import GatewaySettings
from heartbeatd.gateway import files
from heartbeatd.gateway.inbound import saved
from heartbeatd.gateway.inbound.held import HeldMessage
from heartbeatd.gateway.inbound.voice import NoTranscript, Transcriber
from heartbeatd.gateway.secrets import explain
from heartbeatd.gateway.services import shapes
from heartbeatd.gateway.services.base import ChatService
from heartbeatd.gateway.services.errors import Refused, TryAgain, as_failures
from heartbeatd.gateway.services.messages import Attachment
from heartbeatd.mail.message import Message

log = logging.getLogger(__name__)

_DOWNLOAD_TRIES = 3
_MOST_ATTACHMENTS = 10
_NOT_SET_UP = """\
nothing is set up for that. Add this to gateway.toml, and reload the gateway:
[voice]
command = ["whisper-cli", "-nt", "-f", "{file}"]"""


class Attachments:
    """A file that cannot be had, or cannot be transcribed, costs no message."""

    def __init__(
        self, settings: GatewaySettings, chats: Mapping[str, ChatService], tell_once: Callable[[str, str, str], None]
    ) -> None:
        """`tell_once` takes an id for the occasion, a route and a text."""
        self._limits = settings.delivery
        self._chats = chats
        self._tell_once = tell_once
        self._transcriber = Transcriber(settings.voice) if settings.voice else None

    async def added_to(self, held: HeldMessage, client: Client) -> Message:
        message = held.message
        said, outside, notes = [message.content], [message.outside], []
        for number, attachment in enumerate(held.attachments[:_MOST_ATTACHMENTS], 1):
            name, occasion = files.safe_name(attachment.name), f"{message.id} {number}"
            try:
                data = await self._download(self._chats[message.channel], attachment)
                path = await saved.keep(client, message.id, f"{number}-{name}", data, self._limits.max_saved)
            except (Refused, TryAgain, saved.NoRoom) as error:
                why = explain(error)
                if isinstance(error, saved.NoRoom) or attachment.speaker:
                    self._tell_once(occasion, message.route, f"Your file {name} was not saved: {why}.")
                log.warning("Did not save an attachment from %s: %s", message.route, why)
                notes.append(f"[The attachment {name} was not saved: {why}]")
                continue
            notes.append(f"[Attached file: {path}]")
            if attachment.speaker == "sender":
                said.append(await self._words_in(path, occasion, message.route) or "[A voice message]")
            elif attachment.speaker and self._transcriber:
                words = await self._words_in(path, occasion, message.route)
                outside.append(words and f"What the voice note {path.name} says:\n{words}")
        if (left := len(held.attachments) - _MOST_ATTACHMENTS) > 0:
            notes.append(f"[{left} more attachments were not saved: the limit is {_MOST_ATTACHMENTS}]")
        return replace(message, content=shapes.lines(*said, *notes), outside=shapes.lines(*outside))

    async def _words_in(self, path: Path, occasion: str, route: str) -> str:
        why = _NOT_SET_UP
        if self._transcriber:
            try:
                return await self._transcriber.transcript_of(path)
            except NoTranscript as error:
                why = str(error)
                log.warning("Did not transcribe a voice note from %s: %s", route, why)
        self._tell_once(occasion, route, f"The agent gets the voice note only as a file. It was not transcribed: {why}")
        return ""

    async def _download(self, service: ChatService, attachment: Attachment) -> bytes:
        limit = self._limits.max_file
        if attachment.size > limit:
            raise Refused(f"it is larger than {limit}")
        for tried in range(1, _DOWNLOAD_TRIES):
            with suppress(TryAgain), as_failures():
                return await service.download(attachment, limit)
            await asyncio.sleep(tried * self._limits.retry_delay)
        with as_failures():
            return await service.download(attachment, limit)
