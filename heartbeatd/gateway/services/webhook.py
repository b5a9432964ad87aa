"""The routes `webhook:NAME`: signed by Standard Webhooks, or in the form of Discord's and Slack's webhook URLs."""

import base64
import re
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING

import aiohttp
import msgspec

from heartbeatd.base.errors import SettingsError
from heartbeatd.config import gateway as config
from heartbeatd.config.gateway_values import Url
from heartbeatd.config.values import Secret, Size
from heartbeatd.gateway.files import Upload, Workspace, safe_name
from heartbeatd.gateway.outbound.deliveries import Delivery
from heartbeatd.gateway.secrets import reveal, reveal_url
from heartbeatd.gateway.services import transport
from heartbeatd.gateway.services.base import Chunk, Service, chunks_of
from heartbeatd.gateway.services.discord import api
from heartbeatd.gateway.services.errors import PartRefused, Refused

if TYPE_CHECKING:
    import standardwebhooks

_KINDS = {
    "discord": r"https://(\w+\.)?discord(app)?\.com/api/(v\d+/)?webhooks/",
    "slack": r"https://hooks\.slack(-gov)?\.com/services/",
}
_SLACK_PAUSE = 1


def signer(secret: Secret, key: str) -> "standardwebhooks.Webhook":
    import standardwebhooks

    value = reveal(secret, key)
    # The library passes over what is not base64, and would sign with a key that the other side does not have.
    if not re.fullmatch(r"(?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2,4}={0,2})", value.removeprefix("whsec_")):
        raise SettingsError(
            f"cannot use {key} in gateway.toml: a Standard Webhooks secret is whsec_ and then base64. "
            "Make one with: echo whsec_$(openssl rand -base64 32)"
        )
    key_text = value.removeprefix("whsec_").rstrip("=")
    return standardwebhooks.Webhook(key_text + "=" * (-len(key_text) % 4))  # Its first release needs the padding.


class Webhook(Service):
    """Sends to the endpoints in `[webhooks]`."""

    def __init__(self, settings: config.GatewaySettings, session: aiohttp.ClientSession) -> None:
        self._endpoints = {name: _Endpoint(name, each, session) for name, each in settings.webhooks.items()}

    def chunks(self, delivery: Delivery, workspace: Workspace | None) -> list[Chunk]:
        return self._endpoints[delivery.address].chunks(delivery, workspace)


class _Endpoint:
    """One `[webhooks.NAME]`."""

    def __init__(self, name: str, settings: config.Webhook, session: aiohttp.ClientSession) -> None:
        try:
            self._url = str(Url.parse(reveal_url(settings.url, f"webhooks.{name}.url")))
        except ValueError as error:
            raise SettingsError(f"cannot use webhooks.{name}.url in gateway.toml: {error}") from None
        guess = next((kind for kind, shape in _KINDS.items() if re.match(shape, self._url)), "standard")
        self._kind = guess if settings.kind == "auto" else settings.kind
        self._signer = None if settings.secret is None else signer(settings.secret, f"webhooks.{name}.secret")
        self._session = session
        self._is_gone = False

    def chunks(self, delivery: Delivery, workspace: Workspace | None) -> list[Chunk]:
        if self._kind == "standard":
            return [partial(self._send_signed, delivery, workspace)]
        from heartbeatd.gateway import markup

        if self._kind == "discord":
            return chunks_of(delivery, workspace, markup.for_discord, self._to_discord, self._to_discord)
        return chunks_of(delivery, workspace, markup.for_slack, self._to_slack, self._to_slack)

    async def _to_discord(self, what: str | Upload, nonce: str) -> float:
        # Without `wait`, Discord answers before it knows whether it will keep the message.
        return await api.post(self._session, self._url, what, {}, params={"wait": "true"})

    async def _to_slack(self, what: str | Upload, nonce: str) -> float:
        if isinstance(what, Upload):
            raise Refused("a Slack webhook URL takes no files, and a very long text is one. Use a [slack] route")
        await self._post(json={"text": what, "unfurl_links": False, "unfurl_media": False})
        return _SLACK_PAUSE

    async def _send_signed(self, delivery: Delivery, workspace: Workspace | None) -> float:
        if self._is_gone and not delivery.retried:
            raise Refused("the endpoint answered 410 Gone before, so it is not called again until a retry or a reload")
        uploads = [workspace.read(name) for name in delivery.files] if workspace else []
        left_out: list[str] = []
        files = list(zip(delivery.files, uploads, strict=False))
        while True:
            try:
                await self._post_signed(delivery, [upload for _, upload in files], left_out)
                break
            except Refused as error:
                if error.status != 413 or not files:
                    raise
                # All travel in one request, so the largest makes room for the text and the others.
                files.remove(largest := max(files, key=lambda each: len(each[1].data)))
                left_out.append(largest[0])
        if left_out:
            cause = Refused(f"the endpoint answered 413: it is too large with {', '.join(left_out)}")
            refusal = PartRefused(cause, delivery, files=tuple(left_out))
            refusal.rest_arrived = bool(delivery.content or files)
            raise refusal
        return 0

    async def _post_signed(self, delivery: Delivery, uploads: list[Upload], left_out: list[str]) -> None:
        notes = [f"The file `{safe_name(name)}` was not sent: it is too large" for name in left_out]
        payload = {
            "type": f"heartbeat.{delivery.kind}",
            "timestamp": datetime.fromtimestamp(int(delivery.queued), UTC),
            "agent": delivery.agent,
            "id": delivery.line or delivery.id,
            "kind": delivery.kind,
            "reply_to": delivery.reply_to,
            "reason": delivery.reason,
            "job": delivery.job,
            "state": delivery.state,
            "content": "\n".join([delivery.content, *notes]),
            "files": [{"name": each.name, "base64": base64.b64encode(each.data).decode()} for each in uploads],
        }
        body, id, now = msgspec.json.encode(payload), f"msg_{delivery.id}", datetime.now(UTC)
        headers = {"Content-Type": "application/json", "webhook-id": id, "webhook-timestamp": str(int(now.timestamp()))}
        if self._signer:
            headers["webhook-signature"] = self._signer.sign(id, now, body.decode())
        await self._post(data=body, headers=headers, timeout=transport.SLOW if uploads else self._session.timeout)

    async def _post(self, **options: object) -> None:
        answer = await transport.request(self._session, "POST", self._url, Size(4000), **options)
        self._is_gone = answer.status == 410
        if answer.status >= 300:
            cause = "redirects are not followed. Correct the URL" if answer.status < 400 else ""
            raise answer.failure("the endpoint", cause)
