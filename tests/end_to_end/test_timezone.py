import re
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from heartbeatd.testing import Call, Say, steps

# One of these two is on another date than UTC at every hour.
ZONE = "Pacific/Pago_Pago" if datetime.now(ZoneInfo("UTC")).hour < 10 else "Pacific/Kiritimati"
OFFSET = datetime.now(ZoneInfo(ZONE)).strftime("%z")


def test_a_request_holds_one_date_and_the_shell_is_in_the_agents_zone(agent, model):
    model.script = steps(Call("Bash", {"command": "date +zone%z"}), Say("done"))
    agent.start(env={"TZ": "UTC"}, timezone=ZONE, claude={"allow": ["Bash(date *)"]}).ask("When is it?")
    today = re.search(r"date is (\d{4}-\d\d-\d\d)", model.turns[0].text)[1]
    assert today == datetime.now(ZoneInfo(ZONE)).date().isoformat()
    assert f"zone{OFFSET}" in str(model.turns[-1].body)


@pytest.mark.light
@pytest.mark.variation
def test_gates_and_hooks_are_in_the_agents_zone(agent, model):
    hook = agent.sandbox.config / "hooks/task/created/zone"
    hook.parent.mkdir(parents=True)
    hook.write_text("#!/bin/sh\ndate +hook%z")
    hook.chmod(0o755)
    agent.start(timezone=ZONE, jobs=[{"name": "look", "every": "1d", "prompt": "Look", "gate": "date +gate%z"}])
    agent.ctl("job run", "look", "--wait", check=False)
    assert f"gate{OFFSET}" in model.turns[0].text
    agent.ctl("task add", "Anything")
    agent.wait_for(lambda: f"hook{OFFSET}" in agent.texts("notice"))
