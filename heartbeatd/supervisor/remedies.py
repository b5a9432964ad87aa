"""The causes of a block, in the words that the operator is told."""

import time

from heartbeatd.base.paths import AgentPaths
from heartbeatd.mail.ledger import Block

# For each cause of a block: the reason, and the remedy.
BLOCKS = {
    "login": (
        "Claude Code's login failed",
        "Sign in by running `claude`, or replace the token that [claude] env names (`claude setup-token` makes one). "
        "A sandbox has its own login: `heartbeatctl sandbox {name} -- claude auth login`",
    ),
    "cloud_login": (
        "The cloud provider's credentials failed",
        "Sign in to AWS, Google Cloud or Azure again, and see that [claude] env or pass_env gives the session its keys",
    ),
    "account": (
        "The account is on hold, or has to be verified",
        "Sign in to the account at claude.ai or in the Console, and do what it asks, or write to Anthropic's support",
    ),
    "billing": ("The account has a billing problem", "Add credit to the account"),
    "usage_limit": ("A usage or rate limit was reached", "Wait, or raise the limit"),
    "outage": ("The API is failing or cannot be reached", "Wait, or check the network and any proxy"),
    "model": ("The model is not available", "Correct [claude] model and reload the agent"),
    "brief": (
        "Messages are not reaching the model",
        "Remove the deny rule that covers reading {runtime}, or unset CLAUDE_CODE_DISABLE_ATTACHMENTS",
    ),
    "dialog": (
        "Claude Code is waiting at a start-up dialog",
        "Answer it with `heartbeatctl attach {name} --write`, or find the cause with `heartbeatctl doctor {name}`",
    ),
    "startup": ("Claude Code does not start", "Run `heartbeatctl doctor {name}`"),
    "version": (
        "Claude Code is too old",
        "Run `claude update`, or point [claude] command at a newer one",
    ),
    "binary": (
        "The claude binary cannot be run",
        "Install Claude Code or set [claude] command; or record your PATH with `heartbeatctl install`, and restart",
    ),
    "hooks": ("Claude Code's hooks are switched off", "Remove that setting: heartbeatd works through hooks"),
    "secret": (
        "A secret in [claude] env is missing",
        "Put it in place; a variable needs a restart, and a file does not",
    ),
    "workspace": (
        "The workspace is missing or cannot be read",
        "Create it, give this user permission to enter and list it, or correct the workspace setting",
    ),
    "file_name": (
        "Claude Code does not start beside a file that is named like one of its options",
        "Rename or remove that file",
    ),
    "worktree": ("A worktree cannot be made ready", "Mend the repository, or correct [worktree] and reload the agent"),
    "sandbox": ("The sandbox cannot be made", "Run `heartbeatctl doctor {name}`"),
    "sandbox_missing": (
        "The sandbox needs bubblewrap",
        "Install it, as with `sudo apt install bubblewrap` or `sudo dnf install bubblewrap`",
    ),
    "sandbox_namespaces": (
        "bubblewrap may not make the sandbox's namespaces",
        "On Ubuntu 24.04 and later, give it an AppArmor profile: put `abi <abi/4.0>, profile bwrap /usr/bin/bwrap "
        "flags=(unconfined) {{ userns, }}` in /etc/apparmor.d/bwrap, and run `sudo systemctl reload apparmor`. "
        "Elsewhere, allow user namespaces: see the sysctl user.max_user_namespaces, or the container's options",
    ),
    "sandbox_paths": ("The sandbox cannot have its paths", "Correct the workspace or [sandbox], and reload the agent"),
    "sandbox_login": (
        "Claude Code has no login in the sandbox, which hides your own",
        "Name an API key, or a token from `claude setup-token`, in [claude] env. Or sign in there, where the agent can "
        "read the login: `heartbeatctl sandbox {name} -- claude auth login`",
    ),
    "inbox": (
        "The inbox cannot be read",
        "Make it a regular file that the agent may read, or a link to one; or remove it, and a new one is made",
    ),
    "outbox": (
        "The outbox cannot be written",
        "Make it a regular file that the agent may write, or remove it. `lslocks` shows who holds a lock on it",
    ),
    "state_file": (
        "One of the agent's own files is locked, or something else is in its place",
        "Move away what is in its place. `lslocks` shows who holds a lock on it",
    ),
    "disk": ("The disk is full or cannot be written", "Free some space, or mend the permissions"),
    "budget": ("The daily budget is spent", "Wait for the next day, or raise it under [limits] and reload the agent"),
}


def describe_block(paths: AgentPaths, cause: str, detail: str, until: float = 0) -> Block:
    reason, remedy = BLOCKS[cause]
    if detail:
        reason += f": {detail.rstrip('.')}"
    return Block(cause, reason, remedy.format(name=paths.name, runtime=paths.runtime), time.time(), until)


def block_notice(name: str, block: Block) -> str:
    return f"{name} is blocked. {block.reason}.\n{block.remedy}. Messages wait, and it resumes by itself."
