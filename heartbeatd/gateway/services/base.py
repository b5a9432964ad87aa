"""What a service must provide, and how a delivery is cut into chunks for it."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from functools import partial

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.config.values import Size
from heartbeatd.gateway.files import Upload, Workspace, safe_name
from heartbeatd.gateway.outbound.deliveries import Delivery
from heartbeatd.gateway.secrets import explain
from heartbeatd.gateway.services.buttons import ROOM_FOR_THE_OUTCOME, Buttons, Posted
from heartbeatd.gateway.services.errors import PartRefused, Refused, as_failures
from heartbeatd.gateway.services.messages import Attachment, Receiver

log = logging.getLogger(__name__)

# Sends one chunk, and returns how long its route should rest.
Chunk = Callable[[], Awaitable[float]]
_LONGEST_AS_TEXT = 200_000  # More would flood a chat, so it goes as a file.


class Service(ABC):
    """Something that deliveries are sent to."""

    @abstractmethod
    def chunks(self, delivery: Delivery, workspace: Workspace | None) -> list[Chunk]:
        """Always the same for one delivery, since progress is kept as a count."""

    async def send_at_once(self, delivery: Delivery) -> None:
        """Its text, with no queue and no second try."""
        with as_failures():
            for chunk in self.chunks(delivery, None):
                await chunk()

    async def check(self) -> str:
        """For `doctor`: say what works, or raise. It sends no message."""
        return "the settings are usable; `heartbeatctl gateway test ROUTE` sends a line"


class ChatService(Service):
    """A service from which messages come too. See docs/guides/chat-service.md."""

    buttons: Buttons | None = None

    @abstractmethod
    def render(self, markdown: str) -> list[str]: ...

    @abstractmethod
    async def send_text(self, address: str, text: str, nonce: str) -> float: ...

    @abstractmethod
    async def send_file(self, address: str, upload: Upload, nonce: str) -> float: ...

    @abstractmethod
    async def listen(self, receive: Receiver, on_working: Callable[[], None]) -> None:
        """Receive until the connection ends. Returning asks for a new one at once; raising, for one after a pause."""

    @abstractmethod
    async def download(self, attachment: Attachment, limit: Size) -> bytes: ...

    @abstractmethod
    async def typing(self, address: str, message: str) -> None: ...

    async def stop_typing(self, address: str, message: str) -> None:
        """Most services end it by themselves."""
        return

    def is_direct(self, address: str) -> bool:
        """Whether the chat is known to have only one reader."""
        return False

    async def post_progress(self, address: str, text: str) -> str:
        """Post a rendered text, silently if that can be. Returns all that is needed to edit or delete it."""
        raise Refused("this service cannot edit a message")

    async def edit_progress(self, message: str, text: str) -> None:
        raise Refused("this service cannot edit a message")

    async def delete_progress(self, message: str) -> None:
        """A message that is gone already counts as deleted."""
        raise Refused("this service cannot delete a message")

    def chunks(self, delivery: Delivery, workspace: Workspace | None) -> list[Chunk]:
        send_text, send_file = partial(self.send_text, delivery.address), partial(self.send_file, delivery.address)
        chunks = chunks_of(delivery, workspace, self.render, send_text, send_file)
        if not (self.buttons and delivery.approval) or delivery.files or len(delivery.content) > _LONGEST_AS_TEXT:
            return chunks
        from heartbeatd.gateway.markup.chunks import units  # Its parser is heavy, and only chats need it.

        # The buttons go under the last of the text, so that nobody approves what they have not been shown.
        last = "".join(self.render(delivery.markdown)[-1:])
        if last and units(last) <= self.buttons.longest_text - ROOM_FOR_THE_OUTCOME:
            chunks.pop()
        else:
            last = self.render(f"Request `{delivery.approval}`")[0]
        return [*chunks, partial(self._ask, delivery, last, f"{delivery.id}-{len(chunks)}")]

    async def _ask(self, delivery: Delivery, text: str, nonce: str) -> float:
        assert self.buttons
        try:
            message, pause = await self.buttons.send(delivery.address, text, delivery.approval, nonce)
        except Refused as error:
            log.warning("Asking in %s without buttons: %s", delivery.route, explain(error))
            return await self.send_text(delivery.address, text, nonce)
        if self.buttons.on_posted:
            await self.buttons.on_posted(Posted(delivery.agent, delivery.approval, delivery.route, message, text))
        return pause


def chunks_of(
    delivery: Delivery,
    workspace: Workspace | None,
    render: Callable[[str], list[str]],
    send_text: Callable[[str, str], Awaitable[float]],
    send_file: Callable[[Upload, str], Awaitable[float]],
) -> list[Chunk]:
    """The text and then the files, each chunk with a nonce of its own. A file is read only when its turn comes."""

    async def tell(name: str, why: str, nonce: str) -> None:
        """If this is refused too, the fault is the chat's and not the file's, and the delivery ends here."""
        for text in render(f"The file `{name}` was not sent: {why}"):
            await send_text(text, nonce)

    async def send_or_tell(upload: Upload, nonce: str, content: str = "", files: tuple[str, ...] = ()) -> float:
        try:
            return await send_file(upload, nonce)
        except Refused as error:
            await tell(upload.name, explain(error), nonce)
            raise PartRefused(error, delivery, content, files) from None

    async def send_named(name: str, nonce: str) -> float:
        assert workspace
        try:
            upload = workspace.read(name)
        except HeartbeatError as error:
            # The cause names paths and settings, which are for the operator.
            await tell(safe_name(name), "`heartbeatctl gateway status` says why", nonce)
            raise PartRefused(error, delivery, files=(name,)) from None
        return await send_or_tell(upload, nonce, files=(name,))

    steps: list[Callable[[str], Awaitable[float]]]
    if len(delivery.content) > _LONGEST_AS_TEXT:
        steps = [partial(send_or_tell, Upload("message.md", delivery.content.encode()), content=delivery.content)]
    else:
        steps = [partial(send_text, text) for text in render(delivery.markdown)]
    steps += [partial(send_named, name) for name in delivery.files]
    return [partial(step, f"{delivery.id}-{at}") for at, step in enumerate(steps)]
