"""The one page that a patient takes home."""

import functools
import io
import logging

from fpdf import FPDF

from eyedge.clinic.exchange import fonts
from eyedge.clinic.record.captures import PREVIEW
from eyedge.clinic.record.fields import EYES, Eye
from eyedge.clinic.record.store import Store
from eyedge.clinic.record.visits import Visit
from eyedge.clinic.words import NOTICE, PLAIN_FINDINGS, Language, catalogue, day_in, later, name_in

logging.getLogger("fpdf").setLevel(logging.ERROR)  # its warnings quote the text

_SEE_A_DOCTOR = later("Please see an eye doctor")
SAID = {
    "refer": (
        _SEE_A_DOCTOR,
        later(
            "Your photographs need a closer look. This is not a diagnosis. Many eye diseases can "
            "be treated when found early, so please make an appointment soon and take this page."
        ),
    ),
    "ungradable": (
        _SEE_A_DOCTOR,
        later(
            "We could not get a clear enough photograph, so we cannot say that your eyes are well. "
            "Please make an appointment soon and take this page."
        ),
    ),
    "incomplete": (
        _SEE_A_DOCTOR,
        later(
            "We did not photograph both eyes, so we cannot say that your eyes are well. "
            "Please make an appointment soon and take this page."
        ),
    ),
    "no_referral": (
        later("No referral is needed today"),
        later(
            "We found no sign of the conditions that we looked for. Screening can miss disease, so "
            "please come back in a year, or when your doctor advises."
        ),
    ),
}
_EYES_SAID = {
    "no_referral": later("The computer found no sign of disease."),
    "ungradable": later("The photograph was not clear enough."),
    "missing": later("This eye was not photographed."),
    "refer": later("The computer saw possible signs of: %(findings)s."),
}
_MARGIN, _WIDTH, _COLUMN = 16, 178, 85  # millimetres
_BOTTOM = 266  # so that it fits on Letter paper too
_INK, _GREY, _RED, _GREEN = (20, 32, 44), (80, 92, 104), (160, 28, 28), (14, 100, 60)


def report_pdf(store: Store, visit: Visit, language: Language | None = None) -> bytes:
    """A finished visit's report, by default in the patient's language."""
    scale = 1.0
    while (page := _Page(store, visit, language or visit.patient.language, scale)).y > _BOTTOM:
        scale *= 0.9
    return bytes(page.output())


class _Page(FPDF):
    def __init__(self, store: Store, visit: Visit, language: Language, scale: float) -> None:
        super().__init__(format="A4")
        self._store, self._visit, self._language, self._scale = store, visit, language, scale
        _ = self._said = catalogue(language).gettext
        with store.read() as reading:
            clinic = reading.setting("clinic_name", "")
        self._load_fonts(clinic + visit.model_dump_json())
        self.set_creation_date(visit.review.at if visit.review else visit.opened_at)
        self.set_title(title := _("Eye screening report"))
        self.set_lang(language)
        self.set_margins(_MARGIN, _MARGIN)
        self.set_auto_page_break(False)
        self.add_page()
        self._say(title, 20, bold=True)
        self._say(" · ".join(filter(None, (clinic, day_in(language, visit.opened_at)))), ink=_GREY)
        self._patient()
        self._result()
        top, ends = self.y, []
        for index, eye in enumerate(EYES):
            self.set_y(top)
            self._eye(eye, _MARGIN + index * (_WIDTH - _COLUMN))
            ends.append(self.y)
        self.set_y(max(ends) + 3)
        self._small_print()

    def _load_fonts(self, text: str) -> None:
        self.add_font("text", "", fonts.REGULAR)
        self.add_font("text", "B", fonts.BOLD)
        others, missing = fonts.fallbacks(text)
        self._unprintable = {ord(character): "\ufffd" for character in missing}
        for index, font in enumerate(others):
            self.add_font(f"other{index}", "", font)
        self.set_fallback_fonts(
            [f"other{index}" for index in range(len(others))], exact_match=False
        )
        self.set_text_shaping(True)

    def _patient(self) -> None:
        _, patient = self._said, self._visit.patient
        self.ln(2)
        self._say(patient.name, 14, bold=True)
        if self._unprintable:
            self._say(_("This device has no font for the characters shown as \ufffd."), 8)
        facts = [_("ID: %(identifier)s") % {"identifier": patient.identifier}]
        if patient.birth_date:
            facts.append(_("Born %(day)s") % {"day": day_in(self._language, patient.birth_date)})
        self._say(" · ".join(facts))

    def _result(self) -> None:
        _, visit = self._said, self._visit
        heading, meaning = SAID[visit.status]
        ink, top = _GREEN if visit.status == "no_referral" else _RED, self.y + 3
        self.set_y(top + 3)
        say = functools.partial(self._say, left=_MARGIN + 4, width=_WIDTH - 8)
        say(_(heading), 17, bold=True, ink=ink)
        say(_(meaning), 11.5)
        if visit.status != "no_referral" and any(attached.refers for attached in visit.oct):
            say(_("An OCT scan needs a closer look."), 11.5)
        if review := visit.review:
            values = {"name": review.full_name, "day": day_in(self._language, review.at)}
            say(_("Reviewed by %(name)s on %(day)s.") % values, bold=True)
            if (review.decision == "no_referral") != (visit.decision == "no_referral"):
                say(_("This result is the clinician's, and replaces the computer's."))
            if review.note:
                say(review.note)
        else:
            say(_("A computer made this result. No clinician has reviewed it yet."))
        self.set_draw_color(ink)
        self.set_line_width(0.7)
        self.rect(_MARGIN, top, _WIDTH, self.y + 2 - top)
        self.ln(7)

    def _eye(self, eye: Eye, left: float) -> None:
        _, outcome = self._said, self._visit.eyes[eye]
        self._say(name_in(self._language, eye), 13, bold=True, left=left, width=_COLUMN)
        best, side = self._visit.capture(outcome.best_capture), _COLUMN * self._scale
        if best and PREVIEW in best.files:
            picture = io.BytesIO(self._store.image(best.files[PREVIEW]))
            self.image(picture, left, self.y, side, side, keep_aspect_ratio=True)
            self.ln(side + 2)
        findings = "; ".join(
            _(PLAIN_FINDINGS[name]) if name in PLAIN_FINDINGS else name_in(self._language, name)
            for name in outcome.findings
            if name != "abnormal" or len(outcome.findings) == 1
        )
        self._say(_(_EYES_SAID[outcome.state]) % {"findings": findings}, left=left, width=_COLUMN)

    def _small_print(self) -> None:
        _, visit = self._said, self._visit
        self._say(
            _("Get help at once if you lose sight, or see flashes, new spots or a shadow."),
            bold=True,
        )
        looked_for = dict.fromkeys(name for c in visit.captures for name in c.result.findings)
        for sentence, names in (
            (_("We looked for: %(names)s."), looked_for),
            (_("We did not check for: %(names)s."), visit.not_screened),
        ):
            if names:
                listed = ", ".join(name_in(self._language, name).lower() for name in names)
                self._say(sentence % {"names": listed}, 9)
        packs = dict.fromkeys(capture.result.pack for capture in visit.captures)
        self._say(f"{_(NOTICE)} {', '.join(packs)}", 8, ink=_GREY)

    def _say(
        self,
        text: str,
        size: float = 10.5,
        *,
        bold: bool = False,
        ink: tuple[int, int, int] = _INK,
        left: float = _MARGIN,
        width: float = _WIDTH,
    ) -> None:
        self.set_font("text", "B" if bold else "", size * self._scale)
        self.set_text_color(ink)
        self.set_x(left)
        shown, height = text.translate(self._unprintable), 0.49 * size * self._scale
        self.multi_cell(width, height, shown, align="L", new_y="NEXT")
        self.ln(1)
