"""The `[sandbox]` settings."""

from typing import Annotated

from heartbeatd.config.files import Section, about


class Sandbox(Section, frozen=True):
    """What a confined agent may reach."""

    enabled: Annotated[bool, about("Run every session, gate and `setup` in bubblewrap.")] = False
    read: Annotated[tuple[str, ...], about("More paths to see, beside the system's folders.")] = ()
    write: Annotated[tuple[str, ...], about("More paths to change, beside the workspace.")] = ()
    hosts: Annotated[
        tuple[str, ...],
        about(
            "Hosts to reach, beside the model's endpoint: `git.example.com`, `*.example.org`, `127.0.0.1:8080`. "
            "Without a port, every port is allowed."
        ),
    ] = ()

    def __post_init__(self) -> None:
        if self.hosts:
            from heartbeatd.config.hosts import Pattern

            for entry in self.hosts:
                try:
                    Pattern.parse(entry)
                except ValueError as error:
                    raise ValueError(f"in hosts, {error}") from None
