"""The page in a real browser, and the server on its own."""

import asyncio
import base64
import sys
import time

import aiohttp
import numpy as np
import pytest
from browser import chromium, playground
from exports import run, tool
from playwright.sync_api import expect
from support import blobs

from xornet import XornetError
from xornet.playground.session import Session

expect.set_options(timeout=90_000)
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def address():
    with playground() as url:
        yield url


@pytest.fixture
def visit(address):
    tool("chromium")
    problems = []
    with chromium() as browser:

        def open_page(settings=""):
            page = browser.new_page(viewport={"width": 1280, "height": 720})
            page.set_default_timeout(90_000)
            page.on("console", lambda message: problems.append(message.text))
            page.on("pageerror", problems.append)
            page.on(
                "request",
                lambda request: (
                    request.url.startswith((address, "blob:")) or problems.append(request.url)
                ),
            )
            page.goto(f"{address}#{settings}")
            page.wait_for_selector(".neuron")
            return page

        yield open_page
    assert problems == []


def epoch(page):
    return int(page.inner_text("#epoch").replace(",", ""))


def play(page, epochs):
    page.click("#play")
    deadline = time.monotonic() + 90
    while epoch(page) < epochs:
        assert time.monotonic() < deadline, page.inner_text("#message")
        page.wait_for_timeout(50)
    page.click("#play")
    page.wait_for_timeout(500)


def outputs(page):
    return [float(text) for text in page.locator("#truth td:last-child").all_inner_texts()]


def drop(page, content):
    script = (
        "text => "
        "{ const data = new DataTransfer(); data.items.add(new File([text], 'f.csv')); return data; }"
    )
    page.dispatch_event("body", "drop", {"dataTransfer": page.evaluate_handle(script, content)})


def test_xor_is_learned_on_the_first_screen_and_the_download_agrees(visit, tmp_path):
    page = visit("speed=500")
    play(page, 300)
    np.testing.assert_allclose(outputs(page), [0, 1, 1, 0], atol=0.05)
    assert page.evaluate(
        "[document.documentElement.scrollWidth, document.documentElement.scrollHeight]"
    ) == [1280, 720]
    with page.expect_download() as download:
        page.select_option("#download", "main.py")
    download.value.save_as(tmp_path / "main.py")
    assert run(
        sys.executable, "-I", "-S", tmp_path / "main.py", text="0,0\n0,1\n1,0\n1,1\n"
    ).split() == list("0110")


@pytest.mark.parametrize(
    ("lesson", "words"),
    [
        ("One neuron fails", "No line separates"),
        ("Stuck at 0.5", "local minimum"),
        ("Dead ReLU", "are dead"),
    ],
)
def test_a_failing_lesson_shows_its_diagnosis(visit, lesson, words):
    page = visit()
    page.get_by_role("button", name=lesson).click()
    expect(page.get_by_role("button", name=lesson)).to_have_attribute("aria-pressed", "true")
    page.select_option("[name=speed]", "500")
    page.click("#play")
    expect(page.locator("#message[data-kind=diagnosis]")).to_contain_text(words)


def test_a_dropped_file_is_learned_its_names_stay_text_and_a_bad_one_shows_its_cause(visit):
    page, (x, y) = visit("speed=500"), blobs(inputs=2, seed=1)
    drop(page, "a,b,c\n1,2,x\n3,4,y\n5,6,x,extra\n7,8,y\n")
    expect(page.locator("#message[data-kind=error]")).to_contain_text("line 4: 4 cells")
    drop(
        page,
        f"{MARKUP},mass,kind\n"
        + "".join(f"{a},{1000 * b},{MARKUP}{c}\n" for (a, b), c in zip(x, y, strict=True)),
    )
    expect(page.locator("#legend")).to_contain_text(f"{MARKUP}2")
    play(page, 100)
    assert int(page.inner_text("#test").split()[-1].rstrip("%")) >= 95
    assert page.locator("img").count() == 1


def test_a_url_restores_the_run_and_tabs_keep_apart(visit):
    first = visit("data=spiral&seed=7")
    first.click("#more")
    expect(first.locator("#shape")).to_contain_text("2-2-2-1")
    first.get_by_role("button", name="xy").click()
    expect(first.locator("#shape")).to_contain_text("3-2-2-1")
    play(first, 5)
    second = visit(first.url.partition("#")[2])
    for done in range(epoch(first)):
        second.keyboard.press("s")
        expect(second.locator("#epoch")).to_have_text(str(done + 1))
    assert second.inner_text(".scores") == first.inner_text(".scores")
    assert second.evaluate("plane.toDataURL()") == first.evaluate("plane.toDataURL()")


def test_weights_are_edited_from_the_keyboard_and_a_step_is_shown(visit):
    page = visit()
    page.get_by_role("button", name="OR + NAND").click()
    expect(page.locator("#truth td:last-child").nth(1)).to_have_text("1.00")
    page.get_by_role("button", name="Weights of neuron 1 in layer 2").press("Enter")
    page.keyboard.press("ControlOrMeta+a")
    page.keyboard.type("-40")
    page.keyboard.press("Tab")
    expect(page.locator("#truth td:last-child").nth(1)).to_have_text("0.50")
    page.click("#backprop")
    page.click("#next")
    expect(page.locator("#story")).to_contain_text("Target 1: the error is 0.69")


def test_drawn_points_go_into_the_url_and_a_bad_url_says_why(visit):
    page = visit("hidden=[999]")
    expect(page.locator("#message")).to_contain_text("1 to 32 neurons")
    page.select_option("[name=data]", "drawn")
    page.click("#pens button >> nth=2")
    for across in 50, 200:
        page.click("#plane", position={"x": across, "y": 100})
    page.wait_for_url(lambda url: url.count(",2]") == 2)
    play(page, 3)


def test_only_its_own_page_and_files_are_served(address):
    async def status(path, **headers):
        async with (
            aiohttp.ClientSession() as client,
            client.get(address + path, headers=headers) as response,
        ):
            return response.status

    assert asyncio.run(status("main.js")) == 200
    assert asyncio.run(status("", Host="rebound.example")) == 403
    assert asyncio.run(status("socket", Origin="http://other.example")) == 403
    assert asyncio.run(status("..%2Fserver.py")) == 404


CONFIG = {
    "data": "bumps", "table": "0110", "points": [], "columns": [], "classes": 3, "noise": 5, "split": 50,
    "features": ["x", "yy", "xy", "sinx"], "hidden": [4],
    "activation": "tanh", "precision": "float", "optimizer": "sgd",
    "rate": 0.1, "batch": 10, "penalty": "none", "strength": 0.1, "seed": 1, "weights": [],
}  # fmt: skip


def trained(epochs=30, **settings):
    session = Session()
    frame = session.answer({"type": "setup", "config": CONFIG | settings})
    while frame["epoch"] < epochs:
        frame |= session.answer({"type": "train", "epochs": epochs - frame["epoch"]})
    return session, frame


@pytest.mark.parametrize("precision", ["float", "xnor"])
def test_a_download_takes_the_raw_inputs_whatever_the_features(precision):
    session, frame = trained(precision=precision)
    script = {"__name__": "main"}
    exec(
        base64.b64decode(session.answer({"type": "download", "name": "main.py"})["content"]), script
    )
    errors = [script["predict"](point[:2]) - point[2] for point in frame["points"] if point[3]]
    assert np.mean(np.square(errors)) / 2 == pytest.approx(frame["test"]["loss"], rel=1e-3)


def test_l1_shrinks_weights_more_than_l2():
    sizes = [
        np.abs(trained(penalty=penalty, strength=0.02)[1]["weights"][0][1:]).sum()
        for penalty in ("l1", "l2", "none")
    ]
    assert sizes == sorted(sizes)


def test_any_request_gets_an_answer_or_an_error():
    session, refused = trained(1)[0], 0
    oddities = [
        None,
        -1,
        0,
        1e300,
        10**30,
        "x",
        [],
        [[]],
        [None],
        [1, 2, 3],
        [[0, 0, 1.5]],
        {},
        True,
    ]
    requests = [
        {"type": "setup", "config": CONFIG | {name: odd}} for name in CONFIG for odd in oddities
    ]
    fields = ("epochs", "row", "layer", "source", "target", "value", "name", "content")
    requests += [
        {"type": kind, **dict.fromkeys(fields, odd)}
        for kind in ("train", "weight", "explain", "download", "upload", "frame")
        for odd in oddities
    ]
    for request in [*requests, *oddities, {"type": "upload", "content": "A" * 2**23}]:
        try:
            session.answer(request)
        except XornetError:
            refused += 1
    assert refused > 250
