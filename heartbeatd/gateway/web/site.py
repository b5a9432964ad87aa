"""Serves the screens: each request passes the guards, and then runs in a worker thread."""

import asyncio
import hmac
import logging
import pkgutil
import re
import sys
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from importlib import import_module
from urllib.parse import quote

from aiohttp import web

from heartbeatd.base.errors import HeartbeatError, describe
from heartbeatd.base.text import mend
from heartbeatd.client import history_search
from heartbeatd.config.gateway import GatewaySettings
from heartbeatd.gateway.agents import Agents
from heartbeatd.gateway.files import Upload, safe_name
from heartbeatd.gateway.http.connections import Connection
from heartbeatd.gateway.http.guards import HttpError
from heartbeatd.gateway.lull import Lull
from heartbeatd.gateway.web import guards, rendering, screens
from heartbeatd.gateway.web.changes import Changes
from heartbeatd.gateway.web.filters import sentence
from heartbeatd.gateway.web.keys import BROWSER_LASTS, LINK_LASTS, Keys, form_token, is_for_tls
from heartbeatd.gateway.web.refresher import Refresher
from heartbeatd.gateway.web.screen import Done, Download, Handler, NotFound, Page, Visit
from heartbeatd.mail.message import MAX_CONTENT

log = logging.getLogger(__name__)

_ROOT = "/ui"
_TYPES = {"css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_BY_SCRIPT = "X-Requested-With"
_SWITCH_INTERVAL = 0.0005  # A delivery waits this long for a thread that renders, at each of its system calls.
_TITLES = {401: "Sign in", 403: "Not allowed", 404: "Not found"}

Step = Callable[[web.Request, Visit], Awaitable[web.StreamResponse]]


class Site:
    """Everything under /ui."""

    def __init__(self, settings: GatewaySettings, agents: Agents, lull: Lull, most_streams: int) -> None:
        self._settings = settings
        self._agents = agents
        self._keys = Keys()
        self._flashes: dict[str, str] = {}  # By browser: what its next page says first.
        self._workers = ThreadPoolExecutor(8, "page")  # Their own, so that no delivery waits for a page.
        self._refresher: Refresher[tuple[str, web.Response]] = Refresher(lull)  # With the key of whoever asked first.
        self._changes = Changes(agents, self._keys, lull, most_streams, self._refresher.forget)

    async def mount(self, app: web.Application) -> None:
        await asyncio.to_thread(lambda: self._keys.cookie)
        self._workers.submit(rendering.warm_up)
        sys.setswitchinterval(_SWITCH_INTERVAL)
        self._workers.submit(history_search.prepare)
        steps: list[tuple[str, str, Step]] = [
            ("GET", "", self._add_slash),
            ("GET", "/static/{name}", self._static),
            ("GET", "/sign-in", self._sign_in),
            ("GET", "/signed-out", self._signed_out),
            ("GET", "/events", self._events),
        ]
        for module in pkgutil.iter_modules(screens.__path__):
            if routes := getattr(import_module(f"{screens.__name__}.{module.name}"), "routes", None):
                steps += [(method, where, partial(self._screen, handler)) for method, where, handler in routes.all]
        steps.append(("*", "/{rest:.*}", self._nothing))
        for method, where, step in steps:
            app.router.add_route(method, _ROOT + where, partial(self._guarded, step))

    def close(self) -> None:
        self._changes.close()
        self._refresher.close()
        self._workers.shutdown(wait=False)

    async def _guarded(self, step: Step, request: web.Request) -> web.StreamResponse:
        here, key = request.raw_path.removeprefix(_ROOT), request.cookies.get(self._keys.cookie, "")
        agents = dict(self._agents.by_name)
        visit = Visit(here, dict(request.match_info), request.query, {}, [], agents, self._settings, key)
        try:
            guards.check_host(request, self._settings)
            guards.check_origin(request, self._settings)
            response = await step(request, visit)
        except ConnectionError:
            raise
        except Exception as error:
            response = await asyncio.to_thread(self._refusal, request, visit, error)
        if not response.prepared:
            for name, value in guards.HEADERS.items():
                response.headers.setdefault(name, value)
        return response

    def _refusal(self, request: web.Request, visit: Visit, error: Exception) -> web.Response:
        text = describe(error)
        if isinstance(error, HttpError):
            status = error.status
        elif isinstance(error, HeartbeatError | OSError):
            status = 404 if isinstance(error, NotFound) else 400 if isinstance(error, HeartbeatError) else 503
        else:
            log.error("The page %.80s failed", request.path, exc_info=error)
            status, text = 500, "cannot do that: heartbeatd has a bug. The gateway's log has the details"
        if request.method == "POST" and _BY_SCRIPT in request.headers:
            # A browser logs any other status as a fault of the page, and a mistake in a form is none.
            return web.json_response({"error": sentence(text)}, status=200 if status in (400, 404, 413) else status)
        is_known = status not in (401, 403) and self._keys.is_signed_in(visit.key)
        if is_known and request.method == "GET" and "agent" in visit.parts and status in (400, 503):
            with suppress(HeartbeatError, OSError):  # Even its status may be past reading.
                return _html(rendering.render(Page("agent_problem.html", text=text), visit), status)
        title = _TITLES.get(status, "That did not work")
        page = Page("problem.html", title=title, text=text, status=status, is_known=is_known)
        return _html(rendering.render(page, visit), status)

    async def _add_slash(self, request: web.Request, visit: Visit) -> web.Response:
        return _redirect("ui/")

    async def _static(self, request: web.Request, visit: Visit) -> web.Response:
        if (body := rendering.static_files().get(name := visit.parts["name"])) is None:
            raise NotFound("cannot find that file")
        headers = {"Cache-Control": "max-age=31536000, immutable" if "v" in visit.query else "no-cache"}
        return web.Response(body=body, content_type=_TYPES[name.rpartition(".")[2]], charset="utf-8", headers=headers)

    async def _sign_in(self, request: web.Request, visit: Visit) -> web.Response:
        link_key, response = visit.query.get("key", ""), _redirect(visit.url("/"))
        if key := await asyncio.to_thread(self._keys.sign_in, link_key):
            # With no Path, it is for the folder of this address, wherever a proxy has put that.
            # Lax, since with Strict a link that is opened from another app would arrive without it.
            cookie = f"{self._keys.cookie}={key}; Max-Age={BROWSER_LASTS}; HttpOnly; SameSite=Lax"
            is_tls = is_for_tls(link_key) or request.headers.get("X-Forwarded-Proto") == "https"
            response.headers["Set-Cookie"] = cookie + ("; Secure" if is_tls else "")
            log.info("A browser signed in to the web page")
        elif not await asyncio.to_thread(self._keys.is_signed_in, visit.key):
            raise HttpError(401, f"This link has been used, or is more than {LINK_LASTS // 60} minutes old.")
        return response

    async def _signed_out(self, request: web.Request, visit: Visit) -> web.Response:
        if await asyncio.to_thread(self._keys.is_signed_in, visit.key):
            return _redirect(visit.url("/"))
        page = Page(
            "problem.html", title="Signed out", text="To sign in again, get a link.", status=401, is_known=False
        )
        response = _html(await asyncio.to_thread(rendering.render, page, visit))
        if visit.key:
            response.headers["Set-Cookie"] = f"{self._keys.cookie}=; Max-Age=0; HttpOnly; SameSite=Lax"
        return response

    async def _admit(self, request: web.Request, visit: Visit) -> None:
        if not visit.key or not self._keys.is_signed_in(visit.key):  # One `stat` costs less than a thread.
            raise HttpError(401, "This browser is not signed in.")
        Connection.of(request).spare()

    async def _events(self, request: web.Request, visit: Visit) -> web.StreamResponse:
        await self._admit(request, visit)
        return await self._changes.serve(request, visit.key, guards.HEADERS)

    async def _nothing(self, request: web.Request, visit: Visit) -> web.Response:
        await self._admit(request, visit)
        raise NotFound("There is no page at this address.")

    async def _screen(self, handler: Handler, request: web.Request, visit: Visit) -> web.Response:
        await self._admit(request, visit)
        is_by_script = _BY_SCRIPT in request.headers
        if request.method == "POST":
            await self._read_form(request, visit)
        answer = partial(self._answer, handler, visit, is_by_script)
        if is_by_script and request.method == "GET":
            first, shared = await self._refresher.result_of(visit.here, lambda: (visit.key, answer()))
            body = shared.body
            if isinstance(body, bytes):  # Two browsers' pages differ only in their forms' token.
                body = body.replace(form_token(first).encode(), form_token(visit.key).encode())
            return web.Response(body=body, status=shared.status, headers=shared.headers.copy())
        try:
            return await asyncio.get_running_loop().run_in_executor(self._workers, answer)
        finally:
            self._refresher.forget()  # Its next refresh must not be older than what this browser has done or seen.

    async def _read_form(self, request: web.Request, visit: Visit) -> None:
        limit = self._settings.delivery.max_file
        try:
            fields = await request.clone(client_max_size=limit + MAX_CONTENT).post()
        except web.HTTPRequestEntityTooLarge:
            raise HttpError(413, f"cannot take more than {limit} at once ([delivery] max_file). Send less") from None
        except (ValueError, LookupError, AssertionError):
            raise HttpError(400, "cannot read the form: it is broken. Load the page again") from None
        visit.form = {name: mend(each).replace("\r\n", "\n") for name, each in fields.items() if isinstance(each, str)}
        if not hmac.compare_digest(visit.form.get("csrf", "").encode(), form_token(visit.key).encode()):
            raise HttpError(403, "cannot take this form: it is not from this sign-in. Load the page again")
        for each in fields.values():
            if isinstance(each, web.FileField):
                with each.file:
                    visit.uploads.append(Upload(safe_name(each.filename), await asyncio.to_thread(each.file.read)))

    def _answer(self, handler: Handler, visit: Visit, is_by_script: bool) -> web.Response:
        result = handler(visit)
        if isinstance(result, Download):
            saved_as = {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(safe_name(result.name))}"}
            headers = saved_as | {"Content-Security-Policy": "default-src 'none'; sandbox"}
            return web.Response(body=result.data, content_type="application/octet-stream", headers=headers)
        if isinstance(result, Page):
            return _html(rendering.render(result, visit, "" if is_by_script else self._flashes.pop(visit.key, "")))
        return self._after(result, visit, is_by_script)

    def _after(self, done: Done, visit: Visit, is_by_script: bool) -> web.Response:
        if is_by_script and not done.to:
            return web.json_response({"text": sentence(done.text)})
        if done.text:
            self._flashes[visit.key] = done.text
        back = visit.form.get("back", "")
        to = visit.url(done.to or (back if re.fullmatch(r"/[!-~]*", back) else "/"))
        return web.json_response({"to": to}) if is_by_script else _redirect(to)


def _html(body: bytes, status: int = 200) -> web.Response:
    return web.Response(body=body, status=status, content_type="text/html", charset="utf-8")


def _redirect(to: str) -> web.Response:
    return web.Response(status=303, headers={"Location": to})
