"""The playground's server: a fixed set of files and one WebSocket a tab, on loopback only."""

import asyncio
import json
import socket
from collections.abc import Callable
from contextlib import suppress
from importlib import resources
from typing import Any

import numpy as np
from aiohttp import WSMsgType, web

from xornet.errors import SettingError, XornetError
from xornet.playground.config import MOST_UPLOAD_BYTES
from xornet.playground.session import Session

USUAL_PORT = 8642
MOST_TABS = 64
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; "
    "base-uri 'none'; form-action 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def application(port: int) -> web.Application:
    hosts = {f"{name}:{port}".removesuffix(":80") for name in ("127.0.0.1", "localhost")}
    files = {
        file.name: file.read_bytes()
        for file in (resources.files("xornet.playground") / "static").iterdir()
    }
    tabs: set[web.WebSocketResponse] = set()

    @web.middleware
    async def only_this_page(request: web.Request, handler: Any) -> web.StreamResponse:
        # Another site can make a browser connect here, by its own name or from its own page.
        host = request.headers.get("Host", "")
        if host not in hosts or request.headers.get("Origin", f"http://{host}") != f"http://{host}":
            raise web.HTTPForbidden(text="The playground answers only its own page.")
        return await handler(request)

    async def page(request: web.Request) -> web.Response:
        if (name := request.match_info["name"] or "index.html") not in files:
            raise web.HTTPNotFound
        return web.Response(
            body=files[name],
            content_type=_TYPES[name.rpartition(".")[2]],
            charset="utf-8",
            headers=_HEADERS,
        )

    async def connection(request: web.Request) -> web.WebSocketResponse:
        if len(tabs) >= MOST_TABS:
            raise web.HTTPServiceUnavailable(
                text=f"The playground serves {MOST_TABS} tabs at a time."
            )
        tab = web.WebSocketResponse(max_msg_size=3 * MOST_UPLOAD_BYTES, compress=False)
        session = Session()
        await tab.prepare(request)
        tabs.add(tab)
        try:
            with suppress(ConnectionError):
                async for message in tab:
                    if message.type == WSMsgType.TEXT:
                        await tab.send_str(await asyncio.to_thread(_reply, session, message.data))
        finally:
            tabs.discard(tab)
        return tab

    async def close_tabs(_: web.Application) -> None:
        await asyncio.gather(*(tab.close() for tab in list(tabs)))

    app = web.Application(middlewares=[only_this_page])
    app.add_routes([web.get("/socket", connection), web.get("/{name:[^/]*}", page)])
    app.on_shutdown.append(close_tabs)
    return app


def _reply(session: Session, text: str) -> str:
    try:
        with np.errstate(all="ignore"):
            return json.dumps(session.answer(json.loads(text)), allow_nan=False)
    except XornetError as error:
        return json.dumps({"error": str(error)})
    except (ValueError, RecursionError):
        return json.dumps(
            {"error": "The request, or the network's numbers, are out of range: reset the network."}
        )


def serve(port: int | None, announce: Callable[[str], None]) -> None:
    """Until Ctrl-C."""
    for candidate in (USUAL_PORT, 0) if port is None else (port,):
        with suppress(OSError):
            listener = socket.create_server(("127.0.0.1", candidate))
            break
    else:
        raise SettingError(
            f"Port {port} is in use or not allowed: give another, or 0 for a free one."
        )
    port = int(listener.getsockname()[1])
    web.run_app(
        application(port),
        sock=listener,
        print=lambda _: announce(f"http://127.0.0.1:{port}/"),
        shutdown_timeout=1,
    )
