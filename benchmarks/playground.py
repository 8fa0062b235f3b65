"""Frames and epochs a second in headless Chromium: the spiral, 2-16-16-1, 250 points at batch 10."""

import sys
import time
from pathlib import Path

from timing import print_setting, print_target

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from browser import chromium, playground

SECONDS = 5
COUNT_FRAMES = """() => {
    window.frameCount = 0;
    new MutationObserver(() => window.frameCount++)
        .observe(document.querySelector("#epoch"), { childList: true });
}"""


def main():
    print_setting("aiohttp", "playwright")
    with playground() as address, chromium() as browser:
        page = browser.new_page(viewport={"width": 1280, "height": 720})
        page.goto(
            f"{address}#data=spiral&hidden=[16,16]&split=50&batch=10&rate=0.003&speed=1000000000"
        )
        page.wait_for_selector(".neuron", timeout=90_000)
        page.evaluate(COUNT_FRAMES)
        page.click("#play")
        time.sleep(2)

        def counts():
            return (
                page.evaluate("window.frameCount"),
                int(page.inner_text("#epoch").replace(",", "")),
                time.perf_counter(),
            )

        before = counts()
        time.sleep(SECONDS)
        frames, epochs, seconds = (end - start for start, end in zip(before, counts(), strict=True))
    print_target("Frames a second at full speed", frames / seconds, 30, "")
    print_target("Epochs a second", epochs / seconds, 1000, "")


if __name__ == "__main__":
    main()
