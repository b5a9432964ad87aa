import pytest

from support.hosts import Host, NatsServer


@pytest.fixture
def hosts(tmp_path, model):
    """Makes a host that is not started yet."""
    made = []

    def make(name, *members, **options):
        made.append(Host(tmp_path, model, name, members, **options))
        return made[-1]

    yield make
    for host in made:
        host.close()
    for host in made:
        assert "Traceback" not in host.gateway.log


@pytest.fixture
def servers(tmp_path):
    """Makes a NATS server that is not started yet."""
    made = []

    def make(configuration=""):
        made.append(NatsServer(tmp_path / f"nats-{len(made)}", configuration))
        return made[-1]

    yield make
    for server in made:
        server.kill()
