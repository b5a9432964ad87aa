"""Reports that the real Claude Code cannot be made to send, passed through a live session's own hook commands."""

import json
import subprocess


def report(agent, session, event, **payload):
    arguments = session.cmdline()
    with open(arguments[arguments.index("--settings") + 1]) as settings:
        command = json.load(settings)["hooks"][event][0]["hooks"][0]["command"]
    payload = {"session_id": arguments[arguments.index("--session-id") + 1], "hook_event_name": event, **payload}
    subprocess.run(["sh", "-c", command], input=json.dumps(payload), text=True, env=agent.sandbox.env, check=True)
