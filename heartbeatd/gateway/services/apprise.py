"""The routes `apprise:NAME`: mail, ntfy, and whatever else Apprise can reach."""

import asyncio
import copy
import json
import logging
import re
import tempfile
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import aiohttp
import apprise

from heartbeatd.base.errors import HeartbeatError, SettingsError
from heartbeatd.config.gateway import GatewaySettings
from heartbeatd.gateway import markup
from heartbeatd.gateway.files import Upload, Workspace
from heartbeatd.gateway.outbound.deliveries import Delivery
from heartbeatd.gateway.secrets import reveal_url
from heartbeatd.gateway.services.base import Chunk, Service
from heartbeatd.gateway.services.errors import DeadAddress, Refused, TryAgain
from heartbeatd.mail.failed import file_name

_LONGEST_TITLE = 80
# Apprise has no switch for mentions. A word joiner after the sign does not show.
_MENTION = re.compile(r"@(?=(?:everyone|here|channel|all|room)\b)|<(?=@|!(?:everyone|here|channel|subteam))")
# ntfy takes a message of under 4,096 bytes. Apprise sends it as JSON in ASCII, and makes a file of more than 8,000.
_NTFY_BYTES = 4000
_NTFY_JSON = 7000
_TRIES_FOR_A_STRAGGLER = 10  # Longer than greylisting takes. After that, one recipient must not hold up the others.
# Apprise gives a service's answer only in its log. ntfy's codes are the HTTP status and two more digits.
_HTTP_REFUSAL = re.compile(r"error=4(?!08|25|29)\d\d(?:\d\d)?\b")
_SMTP_REFUSAL = re.compile(r"Socket Exception: .*?\((5\d\d), b['\"](.*)['\"]")


class _Recipient(NamedTuple):
    """One mail address or topic, or else a whole Apprise URL."""

    key: str  # Tells nothing of the URL, which is a secret.
    label: str
    service: Any


class _Part(NamedTuple):
    """What goes in one notification."""

    text: str
    files: tuple[str, ...] = ()


class _PartlyRefused(Refused):
    """A mail reached some of its addresses, so another try would send them a copy."""


class _FilesRefused(Refused):
    """The recipient has the text, and the other files."""


class Apprise(Service):
    """Sends to the URLs in `[apprise]`."""

    def __init__(self, settings: GatewaySettings, session: aiohttp.ClientSession) -> None:
        logging.getLogger("apprise").propagate = False  # It quotes parts of URLs. What matters comes back as an error.
        logging.getLogger("apprise").setLevel(logging.DEBUG)  # Only at this level does it give a mail server's answer.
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
        text = _MENTION.sub("\\g<0>\u2060", delivery.content)
        is_ntfy = any(hasattr(each, "topics") and each.service_name == "ntfy" for each in target)
        room = min(each.body_maxlen for each in target)
        # Many services count bytes, and some put the title in the body.
        bytes_each = 1 if delivery.content.isascii() or room > 30_000 else 3
        limit = max(20, room - len(title) - 8) // bytes_each
        texts = markup.as_plain(text, _NTFY_BYTES, _size_in_ntfy) if is_ntfy else markup.as_plain(text, limit)
        parts = [_Part(each) for each in texts]
        if delivery.files:
            # Many ntfy servers take no files, and the text must not be refused with them.
            caption = parts.pop().text if parts and not is_ntfy else ""
            parts.append(_Part(caption, delivery.files))
        mailing = _Mailing(delivery, title, parts, workspace, [one for each in target for one in _recipients(each)])
        return [partial(mailing.send, count) for count in range(1, len(parts) + 1)]


class _Mailing:
    """One delivery on its way to each recipient. The delivery records how far each has got, so none gets a copy."""

    def __init__(
        self, delivery: Delivery, title: str, parts: list[_Part], workspace: Workspace | None, to: list[_Recipient]
    ) -> None:
        self._delivery = delivery
        self._title = title
        self._parts = parts
        self._workspace = workspace
        self._recipients = to
        self._left_out: list[Refused] = []

    async def send(self, count: int) -> float:
        """Bring everyone up to `count` parts. While some take them, the others' failures wait for the last part."""
        failures: list[Refused | TryAgain] = []
        has_dead_address = False
        for recipient in self._recipients:
            try:
                await self._catch_up(recipient, count)
            except (Refused, TryAgain) as failure:
                failures.append(type(failure)(f"Apprise could not send it{recipient.label}: {failure}"))
                has_dead_address |= bool(recipient.label) and not isinstance(failure, _FilesRefused)
        some_have_it = len(failures) < len(self._recipients)
        if (some_have_it and count < len(self._parts)) or not (failures or self._left_out):
            return 0
        text = "; ".join(dict.fromkeys(map(str, failures + self._left_out)))
        has_patience = not some_have_it or self._delivery.failures < _TRIES_FOR_A_STRAGGLER
        if has_patience and any(isinstance(each, TryAgain) for each in failures):
            raise TryAgain(text)
        kind = DeadAddress if has_dead_address or self._left_out else Refused
        raise kind(f"{text.rstrip('.')}. The other recipients have it" if some_have_it else text)

    async def _catch_up(self, recipient: _Recipient, count: int) -> None:
        reached = self._delivery.reached
        for part in self._parts[reached.setdefault(recipient.key, self._delivery.sent) : count]:
            if not part.files:
                await self._post(recipient, part)
            elif not await self._post_together(recipient, part):
                await self._post_apart(recipient, part)
            reached[recipient.key] += 1

    async def _post_together(self, recipient: _Recipient, part: _Part) -> bool:
        """Says whether the text and its files arrived as one message."""
        has_begun_apart = any(key.startswith(f"{recipient.key} ") for key in self._delivery.reached)
        # ntfy takes one file a request, so those before a refused one would come twice.
        if has_begun_apart or recipient.service.service_name == "ntfy":
            return False
        try:
            await self._post(recipient, part)
        except Refused:
            return False
        return True

    async def _post_apart(self, recipient: _Recipient, part: _Part) -> None:
        """The text, and then each file, so that a refused file stops no other."""
        reached, refusals = self._delivery.reached, []
        if part.text and (key := f"{recipient.key} text") not in reached:
            await self._post(recipient, _Part(part.text))
            reached[key] = 1
        for at, name in enumerate(part.files):
            if (key := f"{recipient.key} file {at}") not in reached:
                try:
                    await self._post(recipient, _Part("", (name,)))
                    reached[key] = 1
                except Refused as refusal:
                    refusals.append(f"{Path(name).name}: {refusal}")
        if refusals:
            raise _FilesRefused("; ".join(refusals))

    async def _post(self, recipient: _Recipient, part: _Part) -> None:
        try:
            uploads = [self._workspace.read(name) for name in part.files] if self._workspace else []
        except HeartbeatError as error:
            raise Refused(str(error)) from None
        if uploads and not recipient.service.attachment_support:
            raise Refused("that service takes no files")
        text = part.text or ", ".join(Path(name).name for name in part.files)
        try:
            await asyncio.to_thread(_notify, recipient.service, self._title, text, uploads)
        except _PartlyRefused as refusal:
            self._left_out.append(refusal)


def _size_in_ntfy(text: str) -> int:
    return max(len(text.encode()), len(json.dumps(text)) * _NTFY_BYTES // _NTFY_JSON)


def _recipients(service: Any) -> list[_Recipient]:
    """A copy of the service for each mail address or topic, since Apprise gives one verdict for all of them."""
    is_mail = hasattr(service, "smtp_host")
    field = "topics" if service.service_name == "ntfy" else "targets"
    found = []
    for target in getattr(service, field) if is_mail or field == "topics" else ():
        setattr(single := copy.copy(service), field, [target])
        key = file_name(f"{service.service_name} {service.host} {target}")[:12]
        found.append(_Recipient(key, f" to {target[1]}" if is_mail else "", single))
    return found or [_Recipient(file_name(service.url())[:12], "", service)]


def _notify(service: Any, title: str, text: str, uploads: list[Upload]) -> None:
    with tempfile.TemporaryDirectory() as folder:  # It takes files by their paths, so it gets copies of ours.
        paths = [Path(folder, str(at), each.name) for at, each in enumerate(uploads)]
        for path, upload in zip(paths, uploads, strict=True):
            path.parent.mkdir()
            path.write_bytes(upload.data)
        result = apprise.Apprise(service).notify(
            text,
            title,
            body_format=apprise.NotifyFormat.TEXT,
            attach=list(map(str, paths)) or None,
            log_level=logging.DEBUG,
        )
    if not result:
        raise _failure_in(list(result.logs()))


def _failure_in(entries: list[Any]) -> Refused | TryAgain:
    """Only warnings are passed on: the other entries quote the message and the credentials."""
    said = " ".join(entry.message for entry in entries if entry.level in ("WARNING", "ERROR", "CRITICAL"))
    if "SMTP recipient" in said:
        refusals = [entry.message for entry in entries if entry.message.startswith("SMTP recipient")]
        return _PartlyRefused(" ".join(refusals))
    for entry in entries:
        if found := _SMTP_REFUSAL.match(entry.message):
            return Refused(f"the mail server answered {found[1]} {found[2]}")
    return Refused(said) if _HTTP_REFUSAL.search(said) else TryAgain(said or "it gave no cause")
