"""Buttons in Discord: message components, and the interactions that they send."""

import aiohttp

from heartbeatd.base.text import clip
from heartbeatd.gateway.services.buttons import Buttons, choices_for, command_for
from heartbeatd.gateway.services.discord import api
from heartbeatd.gateway.services.messages import ChatMessage
from heartbeatd.gateway.services.shapes import Json, fields, required, text

_ROW, _BUTTON = 1, 2
_STYLES = {"Approve": 3, "Deny": 4}  # Green and red.
_PRESS = 3
_ANSWER_WITH_A_MESSAGE = 4
_FOR_THE_PRESSER_ALONE = 1 << 6


class DiscordButtons(Buttons):
    """A press must be answered within three seconds."""

    longest_text = 2000

    def __init__(self, session: aiohttp.ClientSession, url: str, headers: dict[str, str]) -> None:
        self._session = session
        self._url = url
        self._headers = headers

    async def send(self, address: str, text: str, request: str, nonce: str) -> tuple[str, float]:
        row = [
            {"type": _BUTTON, "style": _STYLES[label], "label": label, "custom_id": data}
            for label, data in choices_for(request).items()
        ]
        body = {"content": text, "components": [{"type": _ROW, "components": row}]}
        answer = await self._call(
            "POST", f"channels/{address}/messages", body | {"nonce": nonce, "enforce_nonce": True}
        )
        return required(answer, "id", "Discord"), 0

    async def remove(self, address: str, message: str, text: str) -> None:
        await self._call("PATCH", f"channels/{address}/messages/{message}", {"content": text, "components": []})

    def press_in(self, interaction: Json) -> ChatMessage | None:
        async def tell(words: str) -> None:
            data = api.QUIETLY | {"content": clip(words, 1000), "flags": api.QUIETLY["flags"] | _FOR_THE_PRESSER_ALONE}
            url = f"{self._url}/interactions/{interaction.get('id')}/{interaction.get('token')}/callback"
            body = {"type": _ANSWER_WITH_A_MESSAGE, "data": data}
            await api.call(self._session, "POST", url, json=body, headers=self._headers)

        if interaction.get("type") != _PRESS or not text(interaction.get("channel_id")).isdecimal():
            return None
        user = fields(fields(interaction.get("member")).get("user") or interaction.get("user"))
        return ChatMessage(
            id=f"discord:{interaction.get('id')}",
            channel="discord",
            address=interaction["channel_id"],
            user=str(user.get("id")),
            author=text(user.get("username")),
            text=command_for(fields(interaction.get("data")).get("custom_id")),
            is_from_bot=bool(user.get("bot")),
            is_addressed=True,
            tell_presser=tell,
        )

    async def _call(self, method: str, path: str, body: Json) -> object:
        url = f"{self._url}/{path}"
        return (await api.call(self._session, method, url, json=api.QUIETLY | body, headers=self._headers)).json
