import pytest

from heartbeatd.base.errors import HeartbeatError, SettingsError
from heartbeatd.base.paths import AgentPaths, default_files, gateway_settings
from heartbeatd.config.agent import load_settings
from heartbeatd.config.gateway import load_gateway_settings
from heartbeatd.config.values import Duration, Secret


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())


def load(text):
    write((paths := AgentPaths("coder")).settings, text)
    return load_settings(paths)


def test_the_agent_wins_over_the_user_who_wins_over_the_site(home):
    site, user = default_files()
    write(site, '[claude]\nmodel = "a"\nwarm = false\nenv = {A = "1"}\nallow = ["Read"]\n[limits]\nattempts = 9')
    write(user, '[claude]\nmodel = "b"\nenv = {B = "2"}\n[limits]\nattempts = 8')
    settings = load('[claude]\nmodel = "c"\nallow = ["Bash"]')
    assert (settings.claude.model, settings.limits.attempts, settings.claude.warm) == ("c", 8, False)
    assert (settings.claude.env, settings.claude.allow) == ({"A": "1", "B": "2"}, ("Bash",))
    write(user, "wrokspace = 1")
    with pytest.raises(SettingsError, match=r"defaults\.toml: unknown key wrokspace. Did you mean workspace"):
        load("")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_file_as_windows_saves_it(home, encoding):
    assert load('[claude]\r\nprompt = "café"\r\n'.encode(encoding)).claude.prompt == "café"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('model = "opus"', "Did you mean claude.model"),
        ('[heartbeat]\nnotify = "a:b"', "above the first [section]"),
        ("[claude]\nallow = []\nallow = []", "in the file twice"),
        ("[claude]\n[limits]\n[claude]", "in the file twice"),
        ('```toml\nnotify = "a:b"\n```', "line 1, column 1). That line is a Markdown fence"),
        ('\nnotify =\xa0"a:b"', "line 2, column 9). There is an invisible NO-BREAK SPACE"),
        ('notify\u200b = "a:b"', "ZERO WIDTH SPACE"),
        ("[limit]", "Did you mean limits"),
        ("[limits]\nstall = 300", "limits.stall: 300 is not a duration"),
        ("[limits]\nattempts = 0", "limits.attempts"),
        ('[claude]\nmode = "batch"', "Choose from interactive, print"),
        ('timezone = "Berlin"', "IANA"),
        ('notify = "discord"', "channel:channelId"),
        ("[claude]\nmodel = “opus”", "line 2"),
    ],
)
def test_an_error_names_the_file_and_the_cause(home, text, words):
    with pytest.raises(SettingsError, match=r"coder\.toml") as error:
        load(text)
    assert words in str(error.value)


@pytest.mark.parametrize(("text", "seconds"), [("90s", 90), ("1h30m", 5400), ("2d", 172800), ("1.5 Hours", 5400)])
def test_durations(text, seconds):
    assert Duration.parse(text) == seconds


def test_each_way_to_write_a_secret(home, monkeypatch):
    write(home / "token", "from a file\r\n")
    monkeypatch.setenv("TOKEN", "from a variable")
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(home))
    revealed = [Secret(text).reveal() for text in ("it:self", "env:TOKEN", "file:~/token", "credential:token")]
    assert revealed == ["it:self", "from a variable", "from a file", "from a file"]
    with pytest.raises(HeartbeatError, match="not set"):
        Secret("env:OTHER").reveal()


@pytest.mark.parametrize("text", ["file:./dev.db", "env:production", "credential:none", ""])
def test_a_value_in_a_table_is_itself(home, text):
    secret = load(f'[claude.env]\nURL = {{ value = "{text}" }}').claude.env["URL"]
    assert (secret.reveal(), secret.files(home / "coder.toml")) == (text, [home / "coder.toml"])


def test_the_ping_url_and_the_gateway_take_a_value_in_a_table(home):
    assert load('[heartbeat]\nping_url = { value = "https://a/b" }').heartbeat.ping_url.reveal() == "https://a/b"
    write(gateway_settings(), '[http]\ntoken = { value = "env:x" }\n[apprise]\nlog = { value = "file:x" }')
    settings = load_gateway_settings()
    assert (settings.http.token.reveal(), settings.apprise["log"].reveal()) == ("env:x", "file:x")


@pytest.mark.parametrize("word", ["file", "env", "credential"])
def test_a_word_with_no_colon_is_itself(home, word):
    assert Secret.parse(word).reveal() == word


def test_a_missing_file_says_how_to_write_the_text_itself(home):
    with pytest.raises(HeartbeatError, match=r'value = "file:\./dev\.db"'):
        Secret.parse("file:./dev.db").reveal()
