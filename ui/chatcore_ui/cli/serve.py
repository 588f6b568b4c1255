"""`chatcore serve`."""

import os
import sys
import threading
import webbrowser
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from chatcore.accounts.limits import Limits
from chatcore.engine.heap import use_one_arena
from chatcore.errors import ChatcoreError
from chatcore.settings import Settings
from chatcore_ui.addresses import is_loopback, reachable_at, url_of
from chatcore_ui.cli import options
from chatcore_ui.cli.console import console, warn
from chatcore_ui.cli.gradio_import import import_gradio
from chatcore_ui.cli.listening import check_certificate, listen, print_invitation
from chatcore_ui.cli.settings_options import ENGINE, takes_settings
from chatcore_ui.cli.startup import importing, running

if TYPE_CHECKING:
    from chatcore.app.app import App
    from chatcore_ui.listener import Listener

_USUAL = Limits()


@takes_settings(*ENGINE, "idle_seconds", "database", "replicas", "ray")
def serve(
    settings: Settings,
    lan: options.LanOption = False,
    host: Annotated[
        str | None,
        typer.Option(
            envvar="CHATCORE_HOST",
            help="The address to listen on.",
            show_default="127.0.0.1, or every address with --lan",
        ),
    ] = None,
    port: Annotated[
        int, typer.Option(envvar="CHATCORE_PORT", min=0, max=65535, help="0 takes any free port.")
    ] = 7860,
    no_browser: Annotated[
        bool,
        typer.Option("--no-browser", envvar="CHATCORE_NO_BROWSER", help="Do not open the page."),
    ] = False,
    watch: Annotated[
        list[Path] | None,
        typer.Option(
            envvar="CHATCORE_WATCH",
            metavar="FOLDER",
            help="Keep a collection in step with this folder. May be given several times.",
        ),
    ] = None,
    users: options.UsersOption = None,
    max_requests: Annotated[
        int,
        typer.Option(
            envvar="CHATCORE_MAX_REQUESTS", min=1, help="With --lan: each user's requests at once."
        ),
    ] = _USUAL.requests,
    max_storage: Annotated[
        int | None,
        options.size_option(
            "CHATCORE_MAX_STORAGE", "With --lan: each user's chats and documents.", "2GB"
        ),
    ] = None,
    tls_cert: Annotated[
        Path | None, typer.Option(envvar="CHATCORE_TLS_CERT", help="A PEM certificate, for HTTPS.")
    ] = None,
    tls_key: Annotated[
        Path | None, typer.Option(envvar="CHATCORE_TLS_KEY", help="Its key, if in a file apart.")
    ] = None,
    allow_origin: Annotated[
        list[str] | None,
        typer.Option(
            envvar="CHATCORE_ALLOW_ORIGIN",
            metavar="ORIGIN",
            help="Let pages from this web site call /v1. May be given several times.",
        ),
    ] = None,
    allow_host: Annotated[
        list[str] | None,
        typer.Option(
            envvar="CHATCORE_ALLOW_HOST",
            metavar="NAME",
            help="On loopback, answer to this host name too. May be given several times.",
        ),
    ] = None,
    proxy: Annotated[
        list[str] | None,
        typer.Option(
            envvar="CHATCORE_PROXY",
            metavar="ADDRESS",
            help="Believe the X-Forwarded headers from this address or network. May be repeated.",
        ),
    ] = None,
    no_sign_in: Annotated[
        bool,
        typer.Option(
            "--no-sign-in",
            envvar="CHATCORE_NO_SIGN_IN",
            help="Allow a --host on the network without accounts. Everybody sees every chat.",
        ),
    ] = False,
) -> None:
    """Serve the chat page and the OpenAI-compatible routes."""
    from chatcore_ui.access import Access, parse_hosts, parse_origins
    from chatcore_ui.forwarded import parse_proxies
    from chatcore_ui.listener import Listener

    if lan and no_sign_in:
        raise ChatcoreError("--lan always has sign-in. Use --no-sign-in with --host alone.")
    host = host or ("0.0.0.0" if lan else "127.0.0.1")
    if not (lan or no_sign_in or is_loopback(host)):
        raise ChatcoreError(
            f"On {host} anyone on the network could read every chat. Add --lan for accounts, "
            "or --no-sign-in if you want that."
        )
    if (proxies := parse_proxies(proxy or ())) and not (lan or no_sign_in):
        raise ChatcoreError(
            "Through a proxy anyone could read every chat. Add --lan, or --no-sign-in."
        )
    check_certificate(tls_cert, tls_key)
    hosts, origins = parse_hosts(allow_host or ()), parse_origins(allow_origin or ())
    for folder in watch or ():
        _check_watched(folder, settings.data_dir)
    settings = replace(settings, users=options.expected_users(users, lan))
    storage = _USUAL.stored_bytes if max_storage is None else max_storage
    limits = Limits(max_requests, storage) if lan else None
    use_one_arena()
    with (
        listen(host, port) as bound,
        closing(Listener(bound, tls_cert, tls_key)) as listener,
        running(settings, 0, limits) as app,
    ):
        os.environ["GRADIO_ANALYTICS_ENABLED"] = "False"
        with importing():
            import_gradio()
            from chatcore.accounts.accounts import Accounts
            from chatcore_ui.server import build_site

        address, port = bound.getsockname()[:2]
        scheme = "https" if tls_cert else "http"
        url, *other_urls = (url_of(scheme, each, port) for each in reachable_at(address))
        accounts = Accounts(app.store) if lan else None
        access = Access(is_loopback(address) and not lan, hosts, origins, proxies)
        listener.open(build_site(app, settings, accounts, access, url))
        for folder in dict.fromkeys(each.resolve() for each in watch or ()):
            app.watch(folder)
        sys.setswitchinterval(0.001)  # The engine needs the GIL between steps.
        console.print(f"Chatcore is ready at {url} (Ctrl-C stops it)")
        if accounts:
            invitation = f"{url}/join/{accounts.invitation()}"
            if secret := accounts.set_up_secret():
                url = f"{url}/set-up/{secret}"
                console.print(f"\nBefore you show this screen, make the admin's account at {url}")
            print_invitation(invitation, other_urls)
        if not is_loopback(address):
            _warn_of_exposure(lan, tls_cert is not None)
        if not no_browser:
            threading.Thread(target=_open_browser, args=[url], daemon=True).start()
        _serve_until_stopped(app, listener)


def _serve_until_stopped(app: "App", listener: "Listener") -> None:
    """The answers end before the server does, so that their streams can say why."""
    try:
        listener.wait()
    except SystemExit:  # SIGTERM raises it. Ctrl-C does not wait for answers.
        app.drain()
        raise
    finally:
        with suppress(OSError):  # The terminal may be what has closed.
            print("\nSaving chats and the cache, then stopping…", file=sys.stderr)
        app.close()
        listener.close()


def _check_watched(folder: Path, data_dir: Path) -> None:
    if not folder.is_dir():
        raise ChatcoreError(f"--watch needs a folder, and {folder} is not one.")
    own, data = folder.resolve(), data_dir.resolve()
    if own.is_relative_to(data) or data.is_relative_to(own):
        raise ChatcoreError(
            f"{folder} cannot be watched, since Chatcore keeps its own files in {data}. "
            "Choose another folder, or another --data-dir."
        )


def _warn_of_exposure(has_sign_in: bool, has_tls: bool) -> None:
    if not has_sign_in:
        warn("There is no sign-in: anyone who can reach this address can see every chat.")
    elif not has_tls:
        warn("Plain HTTP: whoever can watch this network sees chats and passwords. See --tls-cert.")


def _open_browser(url: str) -> None:
    # With no display, a text browser would take over the terminal.
    if sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY", "BROWSER"} & os.environ.keys():
        webbrowser.open(url)
