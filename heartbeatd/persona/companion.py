from heartbeatd.supervisor.context import Context
from heartbeatd.supervisor.seams import Companion


def companions(context: Context) -> list[Companion]:
    return []
