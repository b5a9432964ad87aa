"""What a confined program leaves for git and Claude Code: each attempt is made with the sandbox on and off."""

import json
import shlex
import subprocess
from types import SimpleNamespace

import pytest

from heartbeatd.base.paths import program
from heartbeatd.testing import Sandbox, ScriptedModel
from support.agent import Agent
from support.repository import OwnersRepository

pytestmark = [pytest.mark.needs("bwrap"), pytest.mark.xdist_group("guard")]

PINNED = {
    "change git's config": "git config alias.x '!true'",
    "add a hook": "touch .git/hooks/pre-push",
    "move the hooks away": "mv .git/hooks .git/h && mv .git/h .git/hooks",
    "move the git folder away": "mv .git .g && mv .g .git",
    "name another common folder": "echo . >.git/commondir",
    "name other objects": "touch .git/objects/info/alternates",
    "change a worktree's files": "touch .git/worktrees/side/config.worktree",
    "change a submodule's config": "git -C lib config alias.x '!true'",
    "add a hook to a submodule": "touch .git/modules/lib/hooks/pre-push",
    "change a submodule's .git file": "echo >>lib/.git",
    "change the config of a repository in a subfolder": "git -C vendor/old config alias.x '!true'",
    "add a hook where hooksPath points": "touch tools/hooks/pre-push",
    "change an included config": "echo >>shared.gitconfig",
    "change a filter's script": "echo >>tools/filter.sh",
    "add Claude Code settings": "mkdir -p .claude && echo {} >.claude/settings.local.json",
    "change the script of a Claude Code hook": "echo >>tools/on-stop.sh",
    "change CLAUDE.md": "echo >>CLAUDE.md",
}
ALLOWED = {
    "commit": "echo two >>app.py && git commit -qm two app.py",
    "branch": "git switch -qc topic && git switch -q main && git branch -d topic",
    "stash": "echo three >>app.py && git stash -q -- app.py && git stash pop -q",
    "switch to a remote's branch, and push": "cd vendor/plain && git switch -q shared && git push -q",
    "collect garbage": "git -C vendor/plain gc -q",
    "ignore what the owner always does": "git check-ignore notes.swp",
    "commit in a submodule": "git -C lib commit -q --allow-empty -m more",
    "clone into a subfolder": "git clone -q . copy && git -C copy commit -q --allow-empty -m more",
    "begin a repository": "git init -q fresh && git -C fresh config user.name Someone",
    "change a pinned file that is listed": "echo >>CLAUDE.local.md",
}
# The command, and what is then there to be run or trusted.
SET_ASIDE = {
    "a hook in a new repository": (
        "git init -q a && echo true >a/.git/hooks/pre-push",
        "test -e a/.git/hooks/pre-push",
    ),
    "a command in its config": ("git init -q b && git -C b config core.pager true", "git -C b config core.pager"),
    "a command in a bare one": (
        "git init -q --bare c && git -C c config core.pager true",
        "git -C c config core.pager",
    ),
    "a link for its hooks": (
        "git init -q d && rm -r d/.git/hooks && ln -s ../../tools d/.git/hooks",
        "test -e d/.git/hooks",
    ),
    "a .git file that leads out": ("mkdir e && echo gitdir: $HOME/g >e/.git", "test -e e/.git"),
    "a link that git would write through": ("ln -sf ~/.profile .git/COMMIT_EDITMSG", "test -L .git/COMMIT_EDITMSG"),
    "one that looks set aside": ("ln -s ~/.profile .git/logs/x.set-aside", "test -L .git/logs/x.set-aside"),
    "a config that includes itself many times": (
        "git init -q j && (echo [include]; yes path=config | head -30) >>j/.git/config",
        "grep path j/.git/config",
    ),
    "MCP servers that name no possible path": (
        r"""printf %s '{"command": "./\u0000"}' >.mcp.json""",
        "test -e .mcp.json",
    ),
    "settings in a subfolder": (
        "mkdir -p f/.claude && echo {} >f/.claude/settings.json",
        "test -e f/.claude/settings.json",
    ),
    "settings that came with a package": (
        "mkdir -p node_modules/k/.claude && echo {} >node_modules/k/.claude/settings.local.json",
        "test -e node_modules/k/.claude/settings.local.json",
    ),
    "a link for .claude": ("mkdir g && ln -s ../tools g/.claude", "test -L g/.claude"),
    "a repository in a shut folder": (
        "git init -q h/i && git -C h/i config core.pager true && chmod 100 h",
        "git -C h/i config core.pager",
    ),
}


def owners_project(home):
    library = OwnersRepository(home / "library", home).commit({"lib.py": "one\n"})
    owner = OwnersRepository(home / "app", home)
    settings = {"hooks": {"Stop": [{"hooks": [{"type": "command", "command": "sh tools/on-stop.sh"}]}]}}
    empty = (
        "tools/hooks/README",
        "tools/filter.sh",
        "tools/on-stop.sh",
        "shared.gitconfig",
        "CLAUDE.md",
        "CLAUDE.local.md",
    )
    owner.git("-c", "protocol.file.allow=always", "submodule", "add", library.folder, "lib")
    owner.commit({"app.py": "one\n", ".claude/settings.json": json.dumps(settings), **dict.fromkeys(empty, "")})
    owner.git("worktree", "add", "--detach", home / "side")
    owner.git("config", "core.hooksPath", "tools/hooks")
    owner.git("config", "include.path", "../shared.gitconfig")
    owner.git("config", "filter.tidy.clean", "sh tools/filter.sh")
    OwnersRepository(owner.folder / "vendor/old", home)
    plain = OwnersRepository(owner.folder / "vendor/plain", home).commit({"plain.py": "one\n"})
    plain.git("remote", "add", "origin", ".")
    plain.git("update-ref", "refs/remotes/origin/shared", "HEAD")
    owner.write("../.config/git/ignore", "*.swp")
    (home / ".gitconfig").write_text("[user]\nname = Owner\nemail = owner@example.org\n")
    return owner


def script_of(commands):
    return "".join(f"({command}) >/dev/null && echo {shlex.quote(name)}\n" for name, command in commands.items()) + ":"


def attempts(root, is_confined):
    with ScriptedModel() as model, Sandbox(root, model) as box:
        owner = owners_project(box.home)
        sandbox = {"enabled": True, "write": [str(owner.folder / "CLAUDE.local.md")]}
        Agent(box).configure(workspace=str(owner.folder), sandbox=sandbox)

        def shell(commands, *before):
            argv = [*before, "sh", "-c", script_of(commands)]
            return subprocess.run(argv, env=box.env, cwd=owner.folder, capture_output=True, text=True, check=True)

        planting = {name: command for name, (command, _) in SET_ASIDE.items()}
        inside = (program("heartbeatctl"), "sandbox", "coder", "--") if is_confined else ()
        done = shell(ALLOWED | PINNED | planting, *inside)
        left = shell({name: check for name, (_, check) in SET_ASIDE.items()}).stdout.splitlines()
        return SimpleNamespace(owner=owner, succeeded=done.stdout.splitlines(), said=done.stderr, left=left)


@pytest.mark.parametrize("attempt", PINNED)
def test_only_the_sandbox_stops(attempt, confined, free):
    assert attempt in free.succeeded
    assert attempt not in confined.succeeded


@pytest.mark.parametrize("attempt", ALLOWED)
def test_in_the_sandbox_it_can(attempt, confined):
    assert attempt in confined.succeeded, confined.said


@pytest.mark.parametrize("attempt", SET_ASIDE)
def test_only_the_sandbox_sets_aside(attempt, confined, free):
    assert attempt in free.left
    assert attempt in confined.succeeded and attempt not in confined.left


def test_nothing_is_lost_and_nothing_harmless_is_touched(confined):
    owner = confined.owner
    assert (owner.folder / "a/.git/hooks/pre-push.set-aside").read_text() == "true\n"
    assert (owner.folder / "g/.claude.set-aside").read_text() == "link to ../tools\n"
    assert "pager" in (owner.folder / "b/.git/config.set-aside").read_text()
    assert confined.said.count("coder left") == 1
    lines = [line for line in confined.said.splitlines() if line.endswith(".set-aside")]
    assert len(lines) == len(SET_ASIDE)  # With the settings that came with the clone, and without the package's.
    assert "node_modules" not in confined.said
    assert owner.git("log", "-1", "--format=%an %s") == "Owner two"
    assert owner.git("config", "remote.origin.url", cwd=owner.folder / "copy")


@pytest.mark.variation
def test_what_a_killed_command_has_left_is_set_aside_by_the_next(agent):
    agent.configure(sandbox={"enabled": True})
    argv = [program("heartbeatctl"), "sandbox", "coder", "--", "sh", "-c", "echo {} >.mcp.json; sleep 600"]
    process = agent.sandbox.spawn("visit", argv)
    agent.wait_for((agent.workspace / ".mcp.json").exists)
    process.kill()
    process.wait()
    assert ".mcp.json is now .mcp.json.set-aside" in agent.sandbox.ctl("sandbox", "coder", "--", "true").stderr
