"""The model that each chat has chosen with `/model`."""

from heartbeatd.base.text import one_line
from heartbeatd.client.agent import Client
from heartbeatd.gateway.paths import GatewayPaths, StateFile
from heartbeatd.store import records


class _Chosen(records.Versioned):
    """What `models.json` holds."""

    agents: dict[str, dict[str, str]] = {}  # For each agent its threads, with their models.


class ChosenModels:
    """A thread that has chosen none follows the agent's own setting."""

    def __init__(self, paths: GatewayPaths) -> None:
        self._file = StateFile(paths.models, _Chosen, "Every chat has its agent's own model")

    def of(self, client: Client, thread: str) -> str:
        return self._file.value.agents.get(client.name, {}).get(thread, "")

    def drop_if_barred(self, client: Client, thread: str) -> str:
        """Returns what to tell the chat, if its model is no longer allowed."""
        claude, chosen = client.settings.claude, self.of(client, thread)
        if not claude.objection_to(chosen):
            return ""
        self._keep(client, thread, "")
        return f"The model {chosen} is no longer allowed for {client.name}, so this chat uses {claude.model}."

    def choose(self, client: Client, thread: str, name: str, sign: str) -> str:
        """With no name, it only shows the choices. Returns what to tell the chat."""
        claude = client.settings.claude
        allowed = list(dict.fromkeys((claude.model, *claude.models)))
        meant = name if name in allowed else next((each for each in allowed if each.lower() == name.lower()), "")
        if meant:
            self._keep(client, thread, "" if meant == claude.model else meant)
            return f"This chat uses {meant} from its next message on."
        lines = [
            self.drop_if_barred(client, thread),
            f"The model {one_line(name, 80)} is not allowed. Add it to [claude] models." if name else "",
            f"This chat uses {self.of(client, thread) or claude.model}.",
            f"Choose with {sign}model NAME: {', '.join(allowed)}",
        ]
        return "\n".join(filter(None, lines))

    def _keep(self, client: Client, thread: str, model: str) -> None:
        agents = self._file.value.agents
        threads = {other: each for other, each in agents.get(client.name, {}).items() if other != thread}
        if model:
            threads[thread] = model
        self._file.update(agents=agents | {client.name: threads})
