"""Plays the daemon's part in live progress: its status and its steps."""

import json
import time

from heartbeatd.mail.ledger import PEOPLE
from heartbeatd.mail.status import RunStatus, Status, StatusFile


class Steps:
    def __init__(self, sandbox, agent="coder"):
        self._agent, self._state = agent, sandbox.state(agent)
        self._status = StatusFile(self._state / "status.json")
        self.id = ""

    def start(self, route, id="m1", age=60, source=PEOPLE, **more):
        """By default it began a while ago, so that it is shown at once."""
        self.id = id
        current = RunStatus(id, source, "", route, time.time() - age, 1)
        self._status.publish(Status(agent=self._agent, state="busy", current=current))
        self.write("started", age=age, route=route, source=source, **more)

    def write(self, event, age=0, **fields):
        ts = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() - age))
        with (self._state / "progress.jsonl").open("a") as file:
            file.write(json.dumps({"event": event, "id": self.id, "ts": ts, **fields}) + "\n")

    def finish(self, outcome="reply"):
        self.write("finished", outcome=outcome)
        self._status.publish(Status(agent=self._agent, state="idle"))

    def die(self):
        self._status.close()
