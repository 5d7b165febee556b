"""Make docs/screenshot.svg: the run screen during real training on the demo cluster."""

import asyncio
import html
import os
import re
import socket
from pathlib import Path

from rich.cells import cell_len

from clusterconsole.demo.cluster import demo_cluster
from clusterconsole.spec.job_file import load_job
from clusterconsole.tui.app import ConsoleApp

_TARGET = Path(__file__).resolve().parents[1] / "docs" / "screenshot.svg"
_SIZE = 120, 32
_AT_STEP = 450
_CELL_WIDTH = 12.2  # in Rich's SVG
_TEXT = re.compile(r'<text (class="\S+") x="([\d.]+)" (y="[\d.]+") textLength[^>]*>([^<]*)</text>')


async def _capture() -> str:
    os.environ.pop("NO_COLOR", None)
    os.environ |= {"CLUSTERCONSOLE_THEME": "dark", "LOGNAME": "demo"}
    async with demo_cluster() as demo:
        app = ConsoleApp(demo.console)
        async with app.run_test(size=_SIZE) as pilot:
            run, _ = await demo.console.launch(load_job(demo.job))
            while not (state := run.state()).latest or float(state.latest.last.get("step", 0)) < _AT_STEP:
                if state.is_over:
                    raise SystemExit(f"the demo's run {state.state} too early")
                await asyncio.sleep(0.2)
            await pilot.press("5")
            await pilot.pause(1)
            return app.export_screenshot(simplify=True)


def _self_contained(svg: str) -> str:
    """With no web font, and with each run of drawing characters held to its cells in whatever font is used."""

    def place(match: re.Match[str]) -> str:
        text, x = html.unescape(match[4]).removesuffix("\n"), float(match[2])
        pieces = []
        for piece in re.findall(r"[!-~]+|(?:─{1,8})|(?:━{1,8})|.", text):
            width = _CELL_WIDTH * cell_len(piece)
            if piece.strip():
                pieces.append(
                    f'<text {match[1]} x="{x:.1f}" {match[3]} textLength="{width:.1f}">{html.escape(piece)}</text>'
                )
            x += width
        return "".join(pieces)

    svg = re.sub(r"@font-face \{.*?\}\s*|<!--.*?-->", "", svg, flags=re.DOTALL)
    return _TEXT.sub(place, svg).replace("Fira Code", "DejaVu Sans Mono, Menlo, Consolas")


def main() -> None:
    svg = _self_contained(asyncio.run(_capture()))
    words = [html.unescape(text) for text in re.findall(r">([^<]+)</text>", svg)]
    if private := [word for word in words if re.search(r"(^|\W)/\w+/", word) or word == socket.gethostname()]:
        raise SystemExit(f"the screen shows a path or the name of this machine: {private[0]}")
    _TARGET.write_text(svg, encoding="utf-8")
    print(f"wrote {_TARGET}")


if __name__ == "__main__":
    main()
