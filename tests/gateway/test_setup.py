"""Settings, `gateway init`, `gateway test`, `doctor`, and the units."""

import json
import re
import subprocess
import sys
import tomllib

import pytest

from heartbeatd.base.errors import SettingsError
from heartbeatd.base.paths import gateway_settings, shipped
from heartbeatd.config.files import settings_of
from heartbeatd.config.gateway import GatewaySettings, load_gateway_settings
from heartbeatd.config.values import Secret
from heartbeatd.gateway import secrets
from heartbeatd.gateway.status import report
from heartbeatd.system import units
from support.gateway import HTTP, Gateway
from support.telegram import TOKEN
from support.web import free_port

UNIT = "heartbeat-gateway.service"


def load(text):
    gateway_settings().parent.mkdir(parents=True, exist_ok=True)
    gateway_settings().write_text(text)
    return load_gateway_settings()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[telegram]\ntoken = 'x'\nalow = [1]", "Did you mean telegram.allow?"),
        ("[telegram]\nallow = [1]", "token"),
        ("[telegram]\ntoken = 'x'\nallow = ['@name']", "not a user id"),
        ("[discord]\ntoken = 'x'\nallow = ['*']", "not a user id"),
        ("[slack]\ntoken = 'x'", "app_token"),
        ("[telegram]\ntoken = 'x'\nagent = '../x'", "agent's name"),
        ("[telegram]\ntoken = 'x'\napi_url = 'host.test'", "not a URL"),
        ("[http]", "has no token"),
        ("[http]\nno_token = true\nlisten = '0.0.0.0:1'", "only for a loopback address"),
        ("[http]\ntoken = 'x'\nlisten = 'http://localhost'", "host:port"),
        ("[inbound.a]\nsecret = 'x'\nkind = 'gitlab'", "Choose from auto, github, standard"),
        ("[webhook.a]\nurl = 'x'", "Did you mean webhooks?"),
    ],
)
def test_bad_settings_name_the_file_and_the_cause(home, text, words):
    with pytest.raises(SettingsError, match=r"gateway\.toml") as caught:
        load(text)
    assert words in str(caught.value)


@pytest.mark.parametrize(("given", "host"), [(80, "127.0.0.1"), (":80", "127.0.0.1"), ("[::1]:80", "::1")])
def test_addresses(home, given, host):
    listen = load(f"[http]\nno_token = true\nlisten = {given!r}").http.listen
    assert (listen.host, listen.port) == (host, 80)


def test_every_example_in_the_template_is_valid_and_every_setting_is_described(home):
    assert report(None) is None
    settings = load(re.sub(r'(?m)^# (?=\[|"?\w+"? = )', "", shipped("etc/gateway.toml").read_text()))
    assert settings.channels == ["discord", "slack", "telegram", "webhook", "apprise"] and settings.inbound
    assert [key for key, setting in settings_of(GatewaySettings) if not setting.description] == []
    assert report("coder").notes == ["gateway: stopped\n  systemctl --user start heartbeat-gateway"]


def test_secrets_are_taken_out_of_any_text():
    secrets.reveal_token(Secret("12:to/ken"), "key")
    secrets.reveal_url(Secret("mailtos://me:p%40ss@mail.example.org/T0KEN-in-path"), "key")
    error = OSError("12:to/ken 12%3Ato%2Fken p@ss mail.example.org /T0KEN-in-path")
    assert secrets.explain(error) == "[secret] [secret] [secret] mail.example.org /[secret]"


def test_init_makes_settings_that_work_and_overwrites_nothing(gateway, sandbox):
    assert gateway.spawn().wait() == 78 and "heartbeatctl gateway init" in gateway.log
    gateway.ctl("init")
    path, token = sandbox.config / "gateway.toml", sandbox.config / "http.token"
    assert [each.stat().st_mode & 0o777 for each in (path, token)] == [0o600, 0o600]
    assert tomllib.loads(path.read_text())["http"]["agent"] == "coder"
    path.write_text(path.read_text().replace(":3457", ":0"))
    assert "left as it is" in gateway.ctl("init").stdout
    gateway.start()
    assert gateway.request("/inject", {"content": "x"}, token=token.read_text().strip()).status == 200
    assert gateway.spawn().wait() == 1 and "already running" in gateway.log


def test_a_reload_that_cannot_work_keeps_the_last_good_settings(gateway, sandbox, endpoint):
    gateway.start(http=HTTP)
    gateway.reload(http=HTTP | {"token": "env:MISSING"})
    assert "http.token" in gateway.status()["failing"]["reloading"]["error"]
    gateway.reload(http=HTTP | {"listen": endpoint.url.removeprefix("http://")})
    assert "Address already in use" in gateway.log
    gateway.reload(http=HTTP | {"listen": "192.0.2.1:0"})  # The same port, on an address that this host lacks.
    assert "Cannot assign" in gateway.log
    assert gateway.request("/inject", {"content": "x"}).status == 200
    (sandbox.config / "gateway.env").write_text("MISSING=a-new-token\n")
    gateway.reload(http=HTTP | {"token": "env:MISSING"})
    assert [gateway.request("/metrics", token=token).status for token in (HTTP["token"], "a-new-token")] == [401, 200]


def test_without_the_extra_the_error_says_how_to_install_it(gateway, sandbox):
    gateway.configure(http=HTTP)
    code = "import sys; sys.modules['aiohttp'] = None; from heartbeatd.gateway.__main__ import main; sys.exit(main())"
    done = subprocess.run([sys.executable, "-c", code], env=sandbox.env, capture_output=True, text=True)
    assert done.returncode == 78 and "pipx install --force '.[gateway]'" in done.stderr


def test_a_library_is_imported_only_where_it_is_needed(gateway, sandbox):
    gateway.start(env={"PYTHONPROFILEIMPORTTIME": "1"}, http=HTTP)
    assert not re.findall(r"\| +(?:discord|slack_sdk|apprise|markdown_it|prometheus_client)\n", gateway.log)
    status = gateway.ctl("status", env=sandbox.env | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert re.findall(r"\| +(argparse|asyncio|aiohttp)\n", status.stderr) == ["argparse"]


@pytest.mark.variation
def test_the_test_line_uses_the_units_environment_or_the_running_gateway(gateway, sandbox, telegram):
    gateway.configure(telegram=telegram.settings(token="env:BOT"))
    assert "that variable is not set" in gateway.ctl("test", "telegram:1", check=False).stderr
    gateway.start(env={"BOT": TOKEN}).ctl("test", "telegram:1")
    gateway.stop()
    (sandbox.config / "gateway.env").write_text(f"BOT={TOKEN}\n")
    gateway.ctl("test", "telegram:2")
    assert [sent.chat for sent in telegram.sent] == ["1", "2"]
    telegram.broken["3"] = 400
    for route, status, words in [("telegram:3", 1, "chat not found"), ("slack:C1", 1, "no [slack]"), ("x", 2, "route")]:
        done = gateway.ctl("test", route, check=False)
        assert done.returncode == status and words in done.stderr


def test_doctor_checks_each_service_and_each_route(gateway, sandbox, telegram, discord, slack):
    def findings():
        listed = json.loads(sandbox.ctl("doctor", "--json", check=False).stdout)
        return {each["check"]: (each["level"], each["text"]) for each in listed}

    gateway.add_agent(notify="apprise:phone", claude={"command": "absent"})
    assert findings()["route"] == ("problem", "nothing delivers to apprise:phone: there is no gateway")
    sections = {"telegram": telegram.settings(agent="codr"), "discord": discord.settings(), "http": HTTP}
    gateway.configure(**sections, slack=slack.settings(app_token="xapp-wrong"))
    found = findings()
    levels = {name: found[name][0] for name in ("telegram", "discord", "http", "slack", "route", "agent")}
    assert list(levels.values()) == ["ok"] * 3 + ["problem"] * 3
    assert "invalid_auth" in found["slack"][1] and "Did you mean coder?" in found["agent"][1]
    assert not (telegram.sent or discord.logins or gateway.state.exists())


def test_doctor_tries_nats_where_the_gateway_has_nothing_but_pools(gateway, sandbox):
    gateway.add_agent(claude={"command": "absent"})
    gateway.configure(pools={"team": {"agents": ["coder"]}}, nats={"servers": [f"nats://127.0.0.1:{free_port()}"]})
    found = json.loads(sandbox.ctl("doctor", "--json", check=False).stdout)
    [nats] = [each for each in found if each["check"] == "nats"]
    assert nats["level"] == "problem" and "cannot use NATS" in nats["text"]


def test_units_from_another_version_are_noticed(home):
    assert units.outdated() == []
    units.install()
    assert units.outdated() == []
    (units.folder() / UNIT).unlink()
    assert units.outdated() == [UNIT]


def test_under_systemd_the_gateway_serves_and_a_unit_that_fails_for_good_is_told_of(rig, telegram):
    gateway = Gateway(rig)
    gateway.add_agent(notify="telegram:4711", claude={"modle": "opus"})
    gateway.configure(
        telegram=telegram.settings(token="env:BOT", api_url=telegram.url.replace("127.0.0.1", "localhost"))
    )
    (rig.config / "gateway.env").write_text(f"BOT={TOKEN}\n")
    gateway.ctl("init", "--start")
    assert [rig.property(UNIT, name) for name in ("StatusText", "UnitFileState")] == ["serving", "enabled"]
    telegram.say("hello")
    assert gateway.inbox(1)[0]["content"] == "hello"

    rig.systemctl("start", "heartbeat@coder", check=False)
    assert "heartbeat@coder.service has failed" in rig.wait_for(telegram.texts)[0]
    gateway.drained()

    rig.processes(UNIT)[0].kill()
    rig.wait_for(lambda: rig.property(UNIT, "SubState") == "auto-restart")
    (rig.config / "gateway.toml").write_text((rig.config / "gateway.toml").read_text() + 'http = {token = "env:NO"}')
    rig.systemctl("restart", UNIT, check=False)
    rig.wait_for(lambda: len(telegram.texts()) == 2)
    assert f"{UNIT} has failed and will not restart by itself: its settings are wrong" in telegram.texts()[1]
    assert TOKEN not in str(rig.journal(UNIT))
