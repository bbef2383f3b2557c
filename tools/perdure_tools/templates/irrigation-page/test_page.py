"""Run with pytest. These run the whole app on a virtual board, and use its page."""

import base64
from datetime import UTC, datetime
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import ProxyHandler, Request, build_opener

import pytest

VALVE = 15
PORT = 8080
PASSWORD = "only for these tests"
MINUTE = 60_000


@pytest.fixture
def garden(board):
    """The board at five in the morning, with its clock set from the network."""
    board.cut_power()
    board.set_clock(datetime(2030, 6, 1, 5, tzinfo=UTC))
    board.deploy(
        Path(__file__).parent,
        secrets={"app": {"page_password": PASSWORD}},
        time_zone="UTC",
        app={"port": PORT},
    )
    board.wait_for("^the page is at")
    board.advance(5000)
    return board


def visit(board, path="/", form=None, password=PASSWORD, origin=None):
    """The status and the text that a browser would get. A form is sent by POST."""
    url = board.url(PORT)
    login = base64.b64encode(f"me:{password}".encode()).decode()
    headers = {"Authorization": "Basic " + login, "Origin": origin or url}
    body = None if form is None else urlencode(form).encode()
    try:
        browser = build_opener(ProxyHandler({}))
        response = browser.open(Request(url + path, body, headers), timeout=30)
    except HTTPError as refusal:
        response = refusal
    with response:
        return response.status, response.read().decode()


def test_a_watering_ends_on_time_through_a_power_cut(garden):
    visit(garden, "/times", {"times": "5:10, 7pm"})
    visit(garden, "/minutes", {"minutes": "20"})
    garden.advance(15 * MINUTE)
    assert garden.read_pin(VALVE) == 1

    garden.cut_power()
    garden.power_on()
    garden.wait_for("^the page is at")
    garden.advance(14 * MINUTE)
    assert garden.read_pin(VALVE) == 1
    garden.advance(MINUTE)
    assert garden.read_pin(VALVE) == 0

    _, text = visit(garden)
    assert "The valve is shut" in text and "Next: 2030-06-01T19:00:00" in text
    assert "T05:10:00+00:00  start by schedule, 20 min" in text
    assert "T05:30:00+00:00  stop by timer" in text


def test_only_the_owner_opens_the_valve_and_only_from_the_page(garden):
    assert visit(garden, "/water", {}, password="a guess")[0] == 401
    assert visit(garden, "/water", {}, origin="http://elsewhere.example")[0] == 403
    assert visit(garden, "/water")[0] == 405
    assert garden.read_pin(VALVE) == 0

    assert "The valve is open for 10 min more" in visit(garden, "/water", {})[1]
    assert garden.read_pin(VALVE) == 1
    assert "stop by page" in visit(garden, "/stop", {})[1]
    assert garden.read_pin(VALVE) == 0


def test_a_mistake_is_explained_as_text_and_changes_nothing(garden):
    status, text = visit(garden, "/minutes", {"minutes": "600"})
    assert status == 400 and "minutes must be from 1 to 60" in text
    status, text = visit(garden, "/times", {"times": "<dawn>"})
    assert status == 400 and "&#60;dawn&#62;" in text
    assert 'value="06:00"' in text and 'value="10"' in text
