"""The overview."""

from heartbeatd.gateway.web.screen import Page, Routes, Visit

routes = Routes()


@routes.page("/")
def overview(visit: Visit) -> Page:
    return Page("overview.html", statuses=[client.status() for client in visit.clients])
