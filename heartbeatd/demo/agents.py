"""The demo's agents: their settings, and the files that they work on."""

import subprocess
from pathlib import Path
from typing import Any

from heartbeatd.base.paths import AgentPaths
from heartbeatd.config.agent import load_settings
from heartbeatd.setup import workspace
from heartbeatd.testing import Sandbox

JOB = "backup-check"
_NO_BEAT = {"every": "off"}
SETTINGS: dict[str, dict[str, Any]] = {
    "coder": {"worktree": {"enabled": True}, "limits": {"tokens_per_day": 600_000}, "heartbeat": _NO_BEAT},
    "deployer": {"claude": {"approvals": "12h"}, "heartbeat": _NO_BEAT},
    "monitor": {
        "claude": {"model": "haiku"},
        "limits": {"tokens_per_day": 200_000},
        "heartbeat": {"every": "2h", "active_hours": "always"},
        "jobs": [{"name": JOB, "every": "1d", "prompt": "Check that last night's backup can be restored."}],
    },
    "researcher": {"heartbeat": _NO_BEAT},
}

NOTES = {
    "notes/postgres.md": "# Postgres\n\nFull-text search is built in. Latency: 14 ms. No further service to run.\n",
    "notes/sqlite.md": "# SQLite\n\nFTS5 ranks by BM25. Latency: 6 ms. One writer at a time.\n",
    "notes/meilisearch.md": "# Meilisearch\n\nForgives typing errors. Latency: 9 ms. Needs 600 MB of its own.\n",
}
_CART = '''\
"""What an order costs, in cents."""

FREE_SHIPPING_FROM = 5000
SHIPPING = 490


def total(prices, discount=0):
    goods = sum(prices)
    shipping = 0 if goods >= FREE_SHIPPING_FROM else SHIPPING
    return (goods + shipping) * (100 - discount) // 100
'''
_FILES = {
    "coder": {
        "README.md": "# Shop\n\nA small web shop.\n",
        "shop/cart.py": _CART,
        "SOUL.md": "You look after the shop's code. Make small changes, and test each.\n",
    },
    "deployer": {"deploy.sh": 'echo "This is a demo: $2 was not really deployed to $1."\n'},
    "monitor": {
        "HEARTBEAT.md": "# Checklist\n\n- Is any disk over 90% full?\n- Has a unit failed?\n"
        "- Does a certificate expire within 14 days?\n",
        "SOUL.md": "You watch the shop's servers. Speak up only when a person must act.\n",
    },
    "researcher": NOTES,
}


def set_up(sandbox: Sandbox, name: str) -> None:
    settings = SETTINGS[name]
    claude = {"mode": "print", "warm": False, **settings.get("claude", {})}  # So that an idle agent has no session.
    shared = {"threads": {"context": "resume", "busy": "steer"}, "tools": {"enabled": True}}
    sandbox.configure(name, **shared | settings | {"claude": claude})
    for file, text in _FILES[name].items():
        (path := sandbox.workspace(name) / file).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    paths = AgentPaths(name)
    workspace.prepare(paths, loaded := load_settings(paths))
    workspace.trust(paths, loaded)


def make_repository(sandbox: Sandbox, folder: Path) -> None:
    (sandbox.home / ".gitconfig").write_text("[user]\nname = Demo\nemail = demo@example.org\n")
    for command in (["init", "--initial-branch=main"], ["add", "."], ["commit", "-m", "Add the cart"]):
        subprocess.run(["git", *command], cwd=folder, env=sandbox.env, check=True, capture_output=True)
