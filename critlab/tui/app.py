"""The ways into the terminal app. Each returns an exit status."""

import asyncio
import gc
import locale
import os
import signal
from collections.abc import Sequence
from pathlib import Path

from critlab.runs.feed import Feed
from critlab.session.storage import session_path
from critlab.tui import live
from critlab.tui.bench import Bench, screen_of
from critlab.tui.screens.base import BenchScreen
from critlab.tui.screens.dashboard import Dashboard
from critlab.tui.themes import check_theme

_EXIT_STATUS = {"diverged": 3, "failed": 1}
_HANG_UP_CHECK_SECONDS = 1.0


def show_live(
    path: Path, theme: str | None = None, ascii: bool = False, attached: bool = False
) -> int:
    """Follow a run. Ctrl+C stops it, unless this viewer only `attached` to it."""
    feed = Feed(path)
    status = _show(Dashboard([feed]), theme, ascii, feed.path, attached)
    feed.poll()
    return status or _EXIT_STATUS.get(feed.session.status, 0)


def show_sweep(
    folder: Path, theme: str | None = None, ascii: bool = False, attached: bool = False
) -> int:
    return _show(screen_of([folder]), theme, ascii, session_path(folder), attached)


def show_replay(path: Path | None, theme: str | None = None, ascii: bool = False) -> int:
    """Play a session, show a sweep's folder, or with no path browse them all."""
    if path is None:
        from critlab.tui.screens.browser import Browser

        return _show(Browser(), theme, ascii)
    return _show(screen_of([path], play=True), theme, ascii)


def show_compare(
    paths: Sequence[Path], theme: str | None = None, ascii: bool = False, each: bool = False
) -> int:
    return _show(Dashboard([Feed(path) for path in paths], each=each), theme, ascii)


def _show(
    first: BenchScreen,
    theme: str | None,
    ascii: bool,
    followed: Path | None = None,
    attached: bool = True,
) -> int:
    check_theme(theme)
    bench = Bench(first, theme, ascii or locale.getencoding().lower() not in ("utf-8", "utf8"))
    # A long session is millions of objects that will never be garbage.
    gc.freeze()
    # A dropped connection ends the viewer at once, even under nohup. Training is another process.
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    asyncio.run(_run(bench))
    if bench.error:
        raise bench.error
    interrupted = followed if bench.signal == signal.SIGINT and not attached else None
    if to_stop := bench.to_stop or interrupted:
        live.stop_and_wait(to_stop)
    for path in dict.fromkeys(filter(None, [followed, *bench.watched])):
        if words := live.way_back(path, stopped=path == to_stop):
            print(words)
    return 128 + bench.signal if bench.signal else bench.return_code or 0


async def _run(bench: Bench) -> None:
    loop = asyncio.get_running_loop()
    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, bench.call_later, bench.leave_on, number)
    watchdog = loop.create_task(_exit_on_hang_up())
    await bench.run_async()
    watchdog.cancel()


async def _exit_on_hang_up() -> None:
    """Not every closed terminal sends SIGHUP, and Textual would spin on its dead input."""
    terminals = [descriptor for descriptor in (0, 2) if os.isatty(descriptor)]
    while all(map(os.isatty, terminals)):
        await asyncio.sleep(_HANG_UP_CHECK_SECONDS)
    os._exit(128 + signal.SIGHUP)
