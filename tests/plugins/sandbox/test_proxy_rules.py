"""The entries of `hosts`, and what the proxy decides without any connection."""

import pytest

from heartbeatd.config.hosts import Pattern, Target
from heartbeatd.config.sandbox import Sandbox
from heartbeatd.plugins.sandbox.network import seen_inside
from heartbeatd.plugins.sandbox.proxy.rules import PLACEHOLDERS, Refused, Rules

KEY = {"ANTHROPIC_API_KEY": "the-real-key"}


@pytest.mark.parametrize(
    ("entry", "allowed", "refused"),
    [
        ("git.example.com", "git.example.com:443 GIT.example.com.:22", "example.com:443 a.git.example.com:443"),
        ("*.example.org", "a.example.org:80 a.b.example.org:443", "example.org:80 badexample.org:80"),
        ("*.example.org:443", "a.example.org:443", "a.example.org:80 a.example.org.example.com:443"),
        ("127.0.0.1:8080", "127.0.0.1:8080 127.1:8080 [::ffff:127.0.0.1]:8080", "127.0.0.1:8081 127.0.0.2:8080"),
        ("[::1]:8080", "[0:0::1]:8080", "[::1]:80 127.0.0.1:8080"),
        ("bücher.example", "xn--bcher-kva.example:443", "bucher.example:443"),
    ],
)
def test_an_entry_allows_only_what_it_names(entry, allowed, refused):
    assert all(Pattern.parse(entry).allows(Target.parse(each)) for each in allowed.split())
    assert not any(Pattern.parse(entry).allows(Target.parse(each)) for each in refused.split())


@pytest.mark.parametrize(
    ("entry", "told"),
    [
        ("https://me:secret@git.example.com/app.git", 'here "git.example.com"'),
        (".example.org", 'here "*.example.org"'),
        ("example.org:*", 'here "example.org"'),
        ("*", "a * can only stand for the start of a name"),
        ("git.*.org", "a * can only stand for the start of a name"),
        ("10.0.0.0/8", "a range cannot be listed"),
        ("example.org:70000", "a port is from 1 to 65535"),
        ("127.1", "an address must be written in full"),
        ("two words", "no host can have that name"),
        ("", "such as"),
    ],
)
def test_a_bad_entry_is_a_settings_error_that_says_what_to_write(entry, told):
    with pytest.raises(ValueError, match="in hosts") as error:
        Sandbox(hosts=(entry,))
    assert told in str(error.value)
    assert "secret" not in str(error.value)


@pytest.mark.parametrize(
    "address", ["127.0.0.1", "0.0.0.0", "10.1.2.3", "192.168.0.1", "169.254.0.7", "100.64.0.1", "::1", "fd00::1"]
)
def test_a_name_may_lead_to_a_private_address_only_if_that_is_listed(address):
    target = Target("git.example.com", 443)
    with pytest.raises(Refused, match="loopback or private") as refusal:
        Rules(KEY, [target.host]).usable(target, [address])
    assert Rules(KEY, [target.host, refusal.value.line]).usable(target, [address]) == [address]
    assert Rules(KEY, [target.host]).usable(target, [address, "93.184.216.34"]) == ["93.184.216.34"]


def test_the_hosts_of_a_login_are_open_only_where_there_is_no_key():
    Rules({}, []).check_name(Target("platform.claude.com", 443))
    with pytest.raises(Refused):
        Rules(KEY, []).check_name(Target("platform.claude.com", 443))


@pytest.mark.parametrize(
    ("no_proxy", "is_proxied"),
    [("", True), ("*", False), ("a, .example.org", False), ("ample.org", True), ("git.example.org:80", True)],
)
def test_no_proxy_is_honoured(no_proxy, is_proxied):
    rules = Rules({"HTTPS_PROXY": "proxy.example:3128", "NO_PROXY": no_proxy}, [])
    assert bool(rules.upstream_for(Target("git.example.org", 443), "https")) == is_proxied


def test_a_command_is_given_no_key_and_no_password_of_a_proxy():
    theirs = dict.fromkeys(("ALL_PROXY", "https_proxy", "ANTHROPIC_BASE_URL"), "http://me:secret@proxy.example")
    inside = seen_inside(KEY | theirs | {"SECOND_NAME": "the-real-key\n", "NO_PROXY": "*", "LANG": "C"}, KEY)
    assert inside["ANTHROPIC_API_KEY"] == inside["SECOND_NAME"] == PLACEHOLDERS["ANTHROPIC_API_KEY"]
    assert "secret" not in str(inside)
    assert "NO_PROXY" not in inside
    assert inside["LANG"] == "C"
