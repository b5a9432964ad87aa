"""Signing out, of this browser or of all."""

from heartbeatd.gateway.web.keys import Keys
from heartbeatd.gateway.web.screen import Done, Page, Routes, Visit

routes = Routes()


@routes.page("/account")
def account(visit: Visit) -> Page:
    return Page("account.html", browsers=Keys().count())


@routes.action("/sign-out")
def sign_out(visit: Visit) -> Done:
    Keys().sign_out(visit.key)
    return Done(to="/signed-out")


@routes.action("/revoke-all")
def revoke_all(visit: Visit) -> Done:
    Keys().revoke_all()
    return Done(to="/signed-out")
