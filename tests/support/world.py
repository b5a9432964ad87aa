"""A gateway that serves the web page, and real agents behind it, for many tests to share."""

from heartbeatd.testing import Say, echo
from support.agent import QuickAgent
from support.gateway import TOKEN, Gateway
from support.web import free_port


class World:
    """Tests keep out of each other's way by making agents and threads with names of their own."""

    def __init__(self, sandbox):
        self.sandbox, self.model, self.wait_for = sandbox, sandbox.model, sandbox.wait_for
        self.scripts = {}  # By the text of a message. Any other message is echoed.
        self.model.script = self._answer
        self.agents = {}
        self.gateway = Gateway(sandbox)
        port = free_port()  # Fixed, so that open pages find a gateway that has restarted.
        self.base = f"http://127.0.0.1:{port}/ui/"
        self.gateway.configure(http={"listen": f"127.0.0.1:{port}", "token": TOKEN}, web={"enabled": True})

    def agent(self, name="coder", start=True, **settings):
        """The agent of that name, made with these settings when first asked for: in print mode, and parking nothing."""
        if name not in self.agents:
            self.agents[name] = QuickAgent(self.sandbox, name, mode="print", warm=False).configure(**settings)
        agent = self.agents[name]
        if start and (agent.process is None or agent.process.poll() is not None):
            agent.start()
        return agent

    def link(self):
        """A new sign-in link."""
        return self.sandbox.ctl("web", "--print").stdout.splitlines()[-1]

    def _answer(self, request):
        return self.scripts.get(request.message, echo)(request) if request.has_tools else Say("ok")
