"""Webhooks and Apprise, against real peers where there are any."""

import base64
import email
import email.policy
import json
from types import SimpleNamespace

import standardwebhooks
from aiosmtpd.controller import Controller

from support.gateway import WHSEC
from support.web import free_port


def start(gateway, channel, targets):
    section = "webhooks" if channel == "webhook" else channel
    gateway.start(**{section: targets}, routes={"coder": [f"{channel}:{name}" for name in targets]})


def test_the_standardwebhooks_library_verifies_our_signature(gateway, endpoint, sandbox):
    endpoint.faults["ops"] = [(500, 0), (503, 0.1)]
    start(gateway, "webhook", {"ops": {"url": f"{endpoint.url}/ops", "secret": WHSEC}})
    (sandbox.workspace("coder") / "a.bin").write_bytes(b"\0\1")
    gateway.write("webhook:ops", "disk **full** 🫀", kind="alert", id="line1", files=["a.bin"])
    [sent] = gateway.wait_for(lambda: endpoint.sent)
    payload = standardwebhooks.Webhook(WHSEC).verify(sent.text, sent.fields["headers"])
    assert [payload[key] for key in ("type", "agent", "id")] == ["heartbeat.alert", "coder", "line1"]
    assert payload["content"] == "disk **full** 🫀"
    assert payload["files"] == [{"name": "a.bin", "base64": base64.b64encode(b"\0\1").decode()}]


def test_the_body_names_the_job_and_the_state(gateway, endpoint):
    start(gateway, "webhook", {"ops": {"url": f"{endpoint.url}/ops"}})
    gateway.write("webhook:ops", "Over", kind="notice", job="disk", state="resolved")
    gateway.write("webhook:ops", "Hello")
    gateway.wait_for(lambda: len(endpoint.sent) == 2)
    bodies = [json.loads(text) for text in endpoint.texts()]
    assert [(body["job"], body["state"]) for body in bodies] == [("disk", "resolved"), ("", "")]
    assert bodies[0].keys() >= {"type", "timestamp", "agent", "id", "kind", "reply_to", "reason", "content", "files"}


def test_a_redirect_is_not_followed_and_410_stops_the_route_until_a_retry(gateway, endpoint):
    endpoint.broken = {"moved": 307, "gone": 410}
    start(gateway, "webhook", {name: {"url": f"{endpoint.url}/{name}"} for name in endpoint.broken})
    for name in ("moved", "gone", "gone"):
        gateway.write(f"webhook:{name}", name)
    assert "redirects are not followed" in gateway.set_aside(3)[0]["error"]
    assert {name: len(tries) for name, tries in endpoint.attempts.items()} == {"moved": 1, "gone": 1}
    endpoint.broken = {}
    gateway.ctl("retry", "webhook:gone")
    gateway.wait_for(lambda: len(endpoint.texts("gone")) == 2)


def test_discord_and_slack_webhook_urls(gateway, endpoint, discord):
    for_discord = {"url": f"{discord.url}/api/webhooks/5/token", "kind": "discord"}
    start(gateway, "webhook", {"d": for_discord, "s": {"url": f"{endpoint.url}/s", "kind": "slack"}})
    gateway.write("webhook:d", "@everyone " + "x" * 2500)
    gateway.write("webhook:s", "**hi** <!channel>")
    gateway.wait_for(lambda: len(discord.sent) == 2 and endpoint.sent)
    assert "".join(discord.texts("5")) == "@everyone " + "x" * 2500
    assert json.loads(endpoint.texts()[0])["text"] == "*hi* &lt;!channel&gt;"


def test_a_mail_arrives_once_its_server_is_up(gateway, sandbox):
    mails = []

    async def take(server, session, envelope):
        mails.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"

    port = free_port()
    start(
        gateway, "apprise", {"mail": f"mailto://example.org:{port}?smtp=127.0.0.1&from=a@example.org&to=b@example.org"}
    )
    (sandbox.workspace("coder") / "report.txt").write_text("all well")
    gateway.write("apprise:mail", "Größe <b>ok</b>", kind="alert", files=["report.txt"])
    gateway.wait_for(lambda: "Apprise could not send it" in gateway.log)
    (server := Controller(SimpleNamespace(handle_DATA=take), "127.0.0.1", port)).start()
    try:
        [mail] = gateway.wait_for(lambda: mails)
    finally:
        server.stop()
    assert (mail["Subject"], mail["To"]) == ("coder: alert", "b@example.org")
    assert "Größe <b>ok</b>" in mail.get_body(("plain",)).get_content()
    assert [each.get_filename() for each in mail.iter_attachments()] == ["report.txt"]


def test_a_long_text_for_ntfy_is_split_and_pings_nobody(gateway, endpoint):
    start(gateway, "apprise", {"phone": f"ntfy://{endpoint.url.removeprefix('http://')}/agents?mode=private"})
    gateway.write("apprise:phone", "@everyone " + "word " * 3000 + "end")
    gateway.wait_for(lambda: "end" in "".join(endpoint.texts()))
    texts = [json.loads(text)["message"] for text in endpoint.texts()]
    assert len(texts) > 1 and "".join(texts).count("word") == 3000 and "@everyone" not in texts[0]
