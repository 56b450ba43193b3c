"""The app in Chromium, on a 7-inch screen."""

import re

import pytest
from axe_playwright_python.sync_playwright import Axe
from babel.messages.extract import extract_from_dir
from babel.messages.pofile import read_po
from playwright.sync_api import expect, sync_playwright

from eyedge.capture import events
from eyedge.clinic import words
from eyedge.screening.result import ADVICE
from tests.edge.clinic.conftest import PASSWORD, process

WCAG_AA = {"runOnly": ["wcag2a", "wcag2aa", "wcag21a", "wcag21aa", "wcag22aa"]}
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser(tool):
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=tool("chromium"), args=QUIET)


@pytest.fixture
def page(browser):
    """A touch screen. No script may fail, and nothing may be asked of another host."""
    with browser.new_context(viewport={"width": 800, "height": 480}, has_touch=True) as context:
        page, faults = context.new_page(), []
        page.on("pageerror", faults.append)
        page.on(
            "console", lambda said: "Content Security" in said.text and faults.append(said.text)
        )
        page.on("request", lambda asked: "//127.0.0.1:" in asked.url or faults.append(asked.url))
        yield page
    assert faults == []


def _check(page):
    """WCAG AA, no sideways scrolling, and buttons that a finger can hit."""
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    found = Axe().run(page, options=WCAG_AA)
    assert not found.violations_count, found.generate_report()
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), page.url
    heights = "all => all.map(each => each.offsetHeight).filter(Boolean)"
    assert min(page.locator("button, .button").evaluate_all(heights)) >= 44, page.url


def _sign_in(page, url):
    page.goto(url)
    page.locator("[name=name]").fill("ada")
    page.locator("[name=password]").fill(PASSWORD)
    page.keyboard.press("Enter")
    page.wait_for_url(url)


def test_a_nurse_walks_a_whole_visit_in_the_demo_by_touch(page):
    def tap(name, role="button"):
        page.get_by_role(role, name=name).first.tap()

    with process("--demo") as child:
        page.goto(child.url)
        tap("Sign in")
        tap("New patient", "link")
        page.get_by_label("ID", exact=True).fill("2002")
        page.get_by_label("Family name").fill("Okafor")
        page.get_by_label("Given name").fill("Chinedu")
        tap("Register")
        expect(page.get_by_role("link", name="Okafor, Chinedu · 1002")).to_be_visible()
        page.get_by_label("different person").check()
        tap("Register")
        page.get_by_label("agrees to have their eyes").check()
        tap("Start screening")
        for step in ("RIGHT eye", "LEFT eye", "Both eyes are done"):
            expect(page.locator("#step")).to_contain_text(step)
        assert page.locator("canvas").evaluate("view => view.width") == 640
        _check(page)
        tap("Finish and see the result")
        expect(page.locator("#verdict")).to_have_text("Refer")
        expect(page.get_by_role("region", name="Right eye")).to_contain_text("Diabetic retinopathy")
        expect(page.get_by_alt_text("Where the evidence lies").first).to_have_js_property(
            "naturalWidth", 640
        )
        report = page.get_by_role("link", name="Print the report").get_attribute("href")
        assert page.request.get(child.url + report[1:]).body().startswith(b"%PDF")
        tap("Confirm: Refer")
        expect(page.locator(".verdict")).to_contain_text("Reviewed by Demo User")
        page.close()


def test_a_clinic_is_set_up_and_a_patient_screened_by_keyboard_and_scanner(
    page, serve, photographs
):
    def keys(*presses):
        for press in presses:
            page.keyboard.press(press[1:]) if press[0] == "!" else page.keyboard.type(press)

    def reach(selector):
        for _ in range(40):
            if page.locator(selector).evaluate("each => each === document.activeElement"):
                return
            keys("!Tab")
        pytest.fail(f"Tab never reaches {selector}")

    page.goto(url := serve(set_up=False).url)
    _check(page)
    reach("[name=clinic_name]")
    keys("Hill", "!Tab", "Ada", "!Tab", "ada", "!Tab", PASSWORD, "!Tab", "mistyped it", "!Enter")
    expect(page.get_by_role("alert")).to_contain_text("differ")
    keys("!Control+a", PASSWORD, "!Enter")
    expect(page.get_by_role("searchbox")).to_be_focused()
    keys("00123", "!Enter")
    page.wait_for_url("**/patients?*")
    reach("[name=family_name]")
    keys("<img src=x onerror=alert(1)>", "!Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text("<img src=x onerror=alert(1)>")
    page.goto(url)
    expect(page.get_by_role("searchbox")).to_be_focused()
    keys("00123", "!Enter")
    page.wait_for_url("**/patients/1")
    reach("[name=consent]")
    keys("!Space", "!Enter")
    page.wait_for_url("**/visits/1")
    for name, shown in (("blurred0", "Out of focus"), ("healthy", "No referral")):
        file = {"name": "a.png", "mimeType": "image/png", "buffer": photographs[name]}
        page.locator("#upload-right").set_input_files(file)
        expect(page.get_by_role("region", name="Right eye", exact=True)).to_contain_text(shown)
    reach("#finish-button")
    page.once("dialog", lambda dialog: dialog.accept())
    keys("!Enter")
    expect(page.locator("#verdict")).to_have_text("Incomplete: refer")


@pytest.mark.parametrize("language", words.LANGUAGES)
def test_every_page_is_accessible(page, running, language):
    api = running.api
    api("POST /destinations", {"kind": "fhir", "name": "EHR", "url": running.url + "nothing"})
    patient = api.register(family_name="W" * 64, birth_date="1961-03-14")
    api.review(api.visit(patient, ["healthy"], ["blurred0"]), "refer")
    api.visit(patient)
    api.upload("blurred1")
    api.upload("blurred2", api.begin(patient), "right")
    page.goto(running.url)
    with page.expect_navigation():
        page.get_by_role("button", name=words.LANGUAGES[language]).click()
    expect(page.locator("html")).to_have_attribute("lang", language)
    _check(page)
    _sign_in(page, running.url)
    for path in [
        "",
        "patients?q=w",
        "patients/1",
        "visits/1",
        "visits/2",
        "visits/3",
        "inbox",
        "reviews",
        "dashboard",
        "outbox",
        "settings",
        "audit",
        "visits/9",
    ]:
        assert page.goto(running.url + path).status == (404 if "9" in path else 200)
        _check(page)


def test_an_administrator_works_the_settings_page(page, running, tmp_path):
    _sign_in(page, running.url)
    page.goto(running.url + "settings#accounts")
    form = page.locator("form", has_text="New account")
    for name, value in {"full_name": "Nia", "name": "nia", "password": PASSWORD}.items():
        form.locator(f"[name={name}]").fill(value)
    form.get_by_role("button").click()
    expect(page.get_by_role("heading", name="Nia (nia)")).to_be_visible()
    page.locator("#backup [name=path]").fill(str(tmp_path))
    for field in page.locator("#backup [type=password]").all():
        field.fill(PASSWORD)
    page.get_by_role("button", name="Back up now").click()
    expect(page.get_by_role("alert")).to_contain_text(f"files in {tmp_path}")


def test_the_screen_locks_itself(page, serve):
    _sign_in(page, serve(idle=2).url)
    page.wait_for_url("**/sign-in")


@pytest.mark.parametrize("language", set(words.LANGUAGES) - {"en"})
def test_a_catalogue_has_every_message_and_no_other(language):
    kinds = [("**.py", "python"), ("**.html", "jinja2")]
    found = extract_from_dir(words.CATALOGUES.parent, kinds, keywords={"_": None, "later": None})
    wanted = {each[2] for each in found} | {*ADVICE.values(), events.GOOD, events.CAPTURED}
    with (words.CATALOGUES / f"{language}.po").open("rb") as file:
        translated = {message.id: message.string for message in read_po(file) if message.id}
    assert translated.keys() == wanted
    for english, other in translated.items():
        gaps = (sorted(re.findall(r"%\S*?[sd]\b|{\w+}", text)) for text in (english, other))
        assert other
        assert next(gaps) == next(gaps)
