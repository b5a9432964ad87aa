"""The plug-ins of every agent. Their order is that of their sections in a brief."""

from heartbeatd.plugins.delegate.plugin import DelegatePlugin
from heartbeatd.plugins.extraction.plugin import ExtractionPlugin
from heartbeatd.plugins.handover.plugin import HandoverPlugin
from heartbeatd.plugins.hooks.plugin import HooksPlugin
from heartbeatd.plugins.own_reply.plugin import OwnReplyPlugin
from heartbeatd.plugins.persona.plugin import PersonaPlugin
from heartbeatd.plugins.progress.plugin import ProgressPlugin
from heartbeatd.plugins.retention.plugin import RetentionPlugin
from heartbeatd.plugins.sandbox.plugin import SandboxPlugin
from heartbeatd.plugins.schedule.plugin import SchedulePlugin
from heartbeatd.plugins.send.plugin import SendPlugin
from heartbeatd.plugins.threads.plugin import ThreadsPlugin
from heartbeatd.plugins.worktrees.plugin import WorktreesPlugin
from heartbeatd.supervisor.plugin import Plugin
from heartbeatd.supervisor.services import Services


def built_in(services: Services) -> list[Plugin]:
    handover = HandoverPlugin(services)
    persona = PersonaPlugin(services, handover)
    sandbox = SandboxPlugin(services)
    return [
        persona,
        handover,
        SchedulePlugin(services, maintain_memory=persona.housekeeper.maintain, run_gate=sandbox.run_command),
        sandbox,  # It inspects what a run has left before that is committed.
        WorktreesPlugin(services, sandbox),
        ThreadsPlugin(services),
        ExtractionPlugin(services, persona.memory_tools),
        DelegatePlugin(services),
        OwnReplyPlugin(services),
        SendPlugin(services),
        ProgressPlugin(services),
        RetentionPlugin(services),
        HooksPlugin(services),
    ]
