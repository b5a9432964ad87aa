"""The routes `apprise:NAME`: mail, ntfy, and whatever else Apprise can reach."""

import asyncio
import logging
import re
import tempfile
from functools import partial
from pathlib import Path

import aiohttp
import apprise

from heartbeatd.config.gateway import GatewaySettings
from heartbeatd.errors import SettingsError
from heartbeatd.gateway import markup
from heartbeatd.gateway.deliveries import Delivery
from heartbeatd.gateway.files import Upload, Workspace
from heartbeatd.gateway.secrets import reveal_url
from heartbeatd.gateway.services.base import Chunk, Refused, Service, TryAgain

_LONGEST_TITLE = 80
# Apprise has no switch for mentions. A word joiner after the sign does not show.
_MENTION = re.compile(r"@(?=(?:everyone|here|channel|all|room)\b)|<(?=@|!(?:everyone|here|channel|subteam))")


class Apprise(Service):
    def __init__(self, settings: GatewaySettings, session: aiohttp.ClientSession) -> None:
        logging.getLogger("apprise").propagate = False  # It quotes parts of URLs. What matters comes back as an error.
        self._targets = {name: apprise.Apprise() for name in settings.apprise}
        for name, url in settings.apprise.items():
            if not self._targets[name].add(reveal_url(url, f"apprise.{name}")):
                raise SettingsError(
                    f"cannot use apprise.{name} in gateway.toml: Apprise does not understand that URL. "
                    "`apprise --details` lists the forms"
                )

    def chunks(self, delivery: Delivery, workspace: Workspace | None) -> list[Chunk]:
        target = self._targets[delivery.address]
        title = f"{delivery.agent or 'heartbeatd'}: {delivery.kind}"[:_LONGEST_TITLE]
        room = min(each.body_maxlen for each in target)
        # Many services count bytes, and some put the title in the body.
        limit = max(20, room - len(title) - 8) // (1 if delivery.content.isascii() or room > 30_000 else 3)
        texts = markup.as_plain(_MENTION.sub("\\g<0>\u2060", delivery.content), limit)
        texts = texts or [", ".join(Path(name).name for name in delivery.files)] * bool(delivery.files)
        return [
            partial(self._send, target, title, text, workspace, delivery.files if at == len(texts) else ())
            for at, text in enumerate(texts, 1)
        ]

    async def _send(
        self, target: apprise.Apprise, title: str, text: str, workspace: Workspace | None, files: tuple[str, ...]
    ) -> float:
        uploads = [workspace.read(name) for name in files] if workspace else []
        if uploads and not all(each.attachment_support for each in target):
            raise Refused("that service takes no files")
        await asyncio.to_thread(_notify, target, title, text, uploads)
        return 0


def _notify(target: apprise.Apprise, title: str, text: str, uploads: list[Upload]) -> None:
    """Apprise does not say whether a failure will pass, so each is tried again."""
    with tempfile.TemporaryDirectory() as folder:  # It takes files by their paths, so it gets copies of ours.
        paths = [Path(folder, str(at), each.name) for at, each in enumerate(uploads)]
        for path, upload in zip(paths, uploads, strict=True):
            path.parent.mkdir()
            path.write_bytes(upload.data)
        attach = [str(path) for path in paths] or None
        result = target.notify(text, title, body_format=apprise.NotifyFormat.TEXT, attach=attach)
    if not result:
        said = [entry.message for entry in getattr(result, "logs", list)()]  # Apprise 1 gives only False.
        raise TryAgain(f"Apprise could not send it: {' '.join(said) or 'it gave no cause'}")
