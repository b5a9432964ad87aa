"""The variables, the home and the program that a child of the daemon gets."""

import os
import shutil
from collections.abc import Mapping
from fnmatch import fnmatchcase
from pathlib import Path

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.base.paths import AgentPaths
from heartbeatd.claude.errors import CannotLaunch
from heartbeatd.claude.home import ClaudeHome, private
from heartbeatd.config.agent import Claude, Settings

_PASSED_ON = (
    *("HOME", "PATH", "USER", "LOGNAME", "SHELL", "LANG", "LANGUAGE", "LC_*", "TZ", "XDG_*", "CLAUDE_CONFIG_DIR"),
    *("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "all_proxy", "no_proxy"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO"),
)
_NEVER_PASSED_ON = ("NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID", "JOURNAL_STREAM")
_OURS = {
    "TERM": "xterm-256color",
    "DISABLE_AUTOUPDATER": "1",  # A session that is ended in mid-update can break the installation.
    "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL": "1",  # Each session would begin the clone anew.
    "DISABLE_INSTALLATION_CHECKS": "1",  # They search dpkg's database at every start, for a hint that nobody sees.
    "CLAUDE_CODE_DISABLE_ALTERNATE_SCREEN": "1",  # The full-screen view takes longer to set up.
    "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1",  # Nothing outlives its message.
    "CLAUDE_CODE_DISABLE_CRON": "1",
    "CLAUDE_CODE_RESUME_THRESHOLD_MINUTES": "999999999",  # Else resuming an old session can open a dialog.
    "CLAUDE_CODE_MAX_RETRIES": "5",  # About 16 s. The default hides an outage for three minutes.
}


def inherited(claude: Claude) -> dict[str, str]:
    """The part of our own environment that a child may see."""
    patterns = (*_PASSED_ON, *claude.pass_env)
    names = (name for name in os.environ if any(fnmatchcase(name, pattern) for pattern in patterns))
    return {"PATH": os.defpath} | {name: os.environ[name] for name in names if name not in _NEVER_PASSED_ON}


def command_environment(settings: Settings) -> dict[str, str]:
    """For a gate or an event hook."""
    return inherited(settings.claude) | settings.zone_variable


def environment(
    claude: Claude, variables: Mapping[str, str] | None = None, env_file: Path | None = None
) -> dict[str, str]:
    """For a session. The user's `[claude] env` wins over `variables`, which win over what is inherited."""
    try:
        chosen = {name: secret.reveal(env_file) for name, secret in claude.env.items()}
        memory = {} if claude.auto_memory else {"CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1"}
        return {**_OURS, **memory, **inherited(claude), **(variables or {}), **chosen}
    except HeartbeatError as error:
        raise CannotLaunch("secret", str(error)) from None


def home_of(paths: AgentPaths, settings: Settings) -> ClaudeHome:
    """Works even while another variable's secret is missing."""
    if settings.sandbox.enabled:
        return private(paths.private_home)
    claude = settings.claude
    folders = "HOME", "CLAUDE_CONFIG_DIR", "CLAUDE_CODE_TMPDIR", "TMPDIR", "XDG_CACHE_HOME"
    chosen = {name: claude.env[name].reveal() for name in folders if name in claude.env}
    return ClaudeHome(inherited(claude) | chosen)


def find_program(claude: Claude, env: Mapping[str, str]) -> str:
    """Also looks where Claude Code's installer puts it, which is not on systemd's PATH."""
    search = os.pathsep.join((env["PATH"], str(Path.home() / ".local/bin")))
    if program := shutil.which(os.path.expanduser(claude.command), path=search):
        return os.path.abspath(program)
    raise CannotLaunch("binary", f"{claude.command!r} is missing or not executable (PATH is {env['PATH']})")
