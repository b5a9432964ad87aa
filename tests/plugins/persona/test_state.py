import json

from heartbeatd.plugins.memory.state import RecallState
from heartbeatd.plugins.persona.state import PersonaState
from heartbeatd.store import records
from heartbeatd.supervisor.state_file import peek


def test_persona_json_keeps_its_stored_keys(tmp_path):
    stored = {
        "format": 1,
        "last": "run-1",
        "messages": 3,
        "sittings": {"telegram:7": {"day": "2027-01-04", "resumed": True}},
        "uses": {"0123456789": 2},
        "told": {"cache": "2027-01-04"},
    }
    path = tmp_path / "persona.json"
    path.write_text(json.dumps(stored))
    records.save(path, records.load(path, PersonaState))
    assert json.loads(path.read_text()) == stored
    assert peek(path, RecallState).uses == stored["uses"]
