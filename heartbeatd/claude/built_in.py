"""Which of Claude Code's built-in tools a session gets. Each one's definition is sent with every request. No I/O."""

import re
from collections.abc import Iterable, Mapping

from heartbeatd.claude.configuration import is_on
from heartbeatd.config.agent import Claude

WAIT_FOR_A_PERSON = ("EnterPlanMode", "ExitPlanMode", "AskUserQuestion")
_OF_NO_USE_UNATTENDED = (
    "ListAgents",  # Subagents end before it can be called, and another session's answer would come after the run.
    "ReportFindings",  # It draws on a screen that nobody sees, and keeps the findings out of the reply.
    "ScheduleWakeup",  # It answers that scheduled tasks are off.
    "Workflow",  # It is denied.
)
# Some exist only with certain settings, accounts or versions.
KNOWN = (
    *("Agent", "Bash", "Edit", "Glob", "Grep", "LSP", "NotebookEdit", "PowerShell", "Read", "Skill", "Task", "Write"),
    *("WebFetch", "WebSearch", "ToolSearch", "EnterWorktree", "ExitWorktree", "Monitor", "SendMessage", "TodoWrite"),
    *("TaskCreate", "TaskGet", "TaskList", "TaskOutput", "TaskStop", "TaskUpdate", "CronCreate", "CronDelete"),
    *("CronList", "McpTaskCheck", "ListMcpResourcesTool", "ReadMcpResourceTool", "WaitForMcpServers"),
    *WAIT_FOR_A_PERSON,
    *_OF_NO_USE_UNATTENDED,
)
_FOR_THE_BRIEF = "Read"  # A long message, and the files that come with one, have to be read.


def chosen(claude: Claude) -> tuple[str, ...] | None:
    """The only ones that a session gets, or None if the settings do not say."""
    return None if claude.tools is None else tuple(sorted({*claude.tools, _FOR_THE_BRIEF}))


def left_out(claude: Claude, variables: Mapping[str, str], their_rules: Iterable[str]) -> tuple[str, ...]:
    """Those that cannot work for this agent, and that nothing in its settings or Claude Code's asks for."""
    wanted = set(re.findall(r"\w+", " ".join((*(claude.tools or ()), *claude.allow, *claude.args, *their_rules))))
    if not is_on(variables, "CLAUDE_CODE_DISABLE_CRON"):
        wanted.add("ScheduleWakeup")
    if not is_on(variables, "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS"):
        wanted |= {"ListAgents", "Workflow"}
    if is_on(variables, "CLAUDE_CODE_EXPERIMENTAL_AGENT_TEAMS") or "SendMessage" in wanted:
        wanted.add("ListAgents")
    if _workflows_are_wanted(claude, variables):
        wanted.add("Workflow")
    return (*WAIT_FOR_A_PERSON, *(name for name in _OF_NO_USE_UNATTENDED if name not in wanted))


def named_in(rules: Iterable[str]) -> list[str]:
    """The tools that these permission rules are for."""
    return [name for rule in rules if (name := rule.partition("(")[0]) in KNOWN]


def _workflows_are_wanted(claude: Claude, variables: Mapping[str, str]) -> bool:
    """Or can be permitted with no rule."""
    return (
        bool(claude.approvals)
        or claude.permission_mode in ("auto", "bypassPermissions")
        or "--dangerously-skip-permissions" in claude.args
        or any(name.startswith("CLAUDE_CODE_WORKFLOW") for name in variables)
    )
