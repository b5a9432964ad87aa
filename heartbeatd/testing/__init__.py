"""For testing against the real Claude Code with no account: a scripted model, and a throwaway HOME."""

from heartbeatd.testing.model import Answer, Call, Fail, Request, Say, Script, ScriptedModel, echo, steps
from heartbeatd.testing.sandbox import Sandbox, find_claude, prepare_home

__all__ = [
    "Answer",
    "Call",
    "Fail",
    "Request",
    "Sandbox",
    "Say",
    "Script",
    "ScriptedModel",
    "echo",
    "find_claude",
    "prepare_home",
    "steps",
]
