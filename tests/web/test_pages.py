"""The report and the service's page, in a real browser."""

import numpy as np
import pytest
from playwright.sync_api import expect

import fedchain
from fedchain.protocol.manifest import Party
from tests.support import scripted as scripting
from tests.support.web import MARKUP, serving

pytestmark = pytest.mark.slow
PHONE = {"width": 360, "height": 740}


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_a_broken_runs_report_points_at_the_round(scripted, tmp_path, page, monkeypatch):
    monkeypatch.setattr(
        scripting, "roster", lambda signers: [Party(f"{i} {MARKUP}", s.address) for i, s in enumerate(signers)]
    )
    run = scripted().play().anchor().play({}).play(nudge=np.ones(scripting.PARAMETERS, np.int32)).finish()
    fedchain.dispute(run.model, round=3, reason="bad-record", home=run.member_home(2))
    fedchain.report(run.store.store.url, tmp_path / "report.html", home=run.home.path)

    fetched = []
    page.on("request", lambda request: fetched.append(request.url))
    page.set_viewport_size(PHONE)
    page.goto((tmp_path / "report.html").as_uri())
    expect(page.locator("h1")).to_contain_text("The audit fails")
    expect(page.locator("h1")).to_be_in_viewport()
    page.get_by_role("link", name="Round 3").click()
    expect(page.locator("#round-3")).to_be_in_viewport()
    expect(page.locator("#round-3")).to_contain_text("Broken: model-hash")
    expect(page.locator("#round-2")).to_contain_text(MARKUP)
    expect(page.get_by_text("disputes round 3")).to_contain_text(f"2 {MARKUP}")
    assert (page.locator("img").count(), fits(page)) == (1, True)
    assert [url for url in fetched if not url.startswith("data:")] == [(tmp_path / "report.html").as_uri()]


def test_a_long_run_with_a_large_roster_stays_short_on_a_phone_and_in_print(scripted, tmp_path, page, anvil):
    run = scripted(terminals=1000, rounds=400, cohort=5, votes="open", home=tmp_path / "home", rpc=anvil)
    for _ in range(4):
        for _ in range(100):
            run.play()
        run.anchor()
    fedchain.report(run.finalise().store.store.url, tmp_path / "report.html", home=run.home.path).require()
    page.set_viewport_size(PHONE)
    page.goto((tmp_path / "report.html").as_uri())
    assert fits(page)
    assert page.evaluate("document.body.scrollHeight") < 10 * PHONE["height"]
    assert page.pdf().count(b"/Type /Page\n") in range(2, 6)


def test_a_person_can_try_the_service(service, shop, page):
    page.goto(service)
    expect(page.locator("#status")).to_contain_text("Verified")
    expect(page.locator("#model-hash")).to_have_text(shop.model_hash)
    page.get_by_label("Customer id").fill("c0001")
    page.get_by_role("button", name="Recommend").click()
    expect(page.locator("#heading")).to_have_text("For customer c0001")
    expect(page.locator("#results .title").first).to_contain_text(MARKUP)
    expect(page.locator("#results img:visible")).to_have_count(10)
    expect(page.locator("#results img").first).to_have_js_property("naturalWidth", 320)

    page.get_by_role("button", name="Add to history").first.click()
    expect(page.locator("#heading")).to_have_text("After this history")
    expect(page.locator("#history")).to_contain_text(MARKUP)
    page.get_by_role("button", name="Similar").first.click()
    expect(page.locator("#heading")).to_contain_text(MARKUP)
    page.set_viewport_size(PHONE)
    assert fits(page)


def test_the_page_asks_for_the_token_and_shows_a_revocation(fresh, tmp_path, page):
    trained = fresh()
    with serving(trained.model, tmp_path / "home", "--check-every", 0.2, token="0123456789abcdef") as url:
        page.goto(url)
        page.get_by_label("Token").fill("0123456789abcdef")
        page.get_by_role("button", name="Sign in").click()
        expect(page.locator("#results li")).to_have_count(10)
        fedchain.revoke(trained.run, home=tmp_path / "home")
        expect(page.locator("#health")).to_contain_text("revoked", timeout=30_000)
