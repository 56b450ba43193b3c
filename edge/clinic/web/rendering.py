"""Fill in a page's template, in the caller's language."""

import functools
from pathlib import Path

import jinja2
from fastapi import Request
from fastapi.responses import HTMLResponse

from eyedge.clinic import words
from eyedge.clinic.record.fields import EYES
from eyedge.clinic.record.outcome import ATTEMPTS
from eyedge.clinic.web.access import Caller, language_of
from eyedge.screening.result import ADVICE

TEMPLATES = Path(__file__).with_name("templates")


def render(
    request: Request, template: str, caller: Caller | None, code: int = 200, /, **values: object
) -> HTMLResponse:
    page = _environment(language_of(request)).get_template(template)
    return HTMLResponse(page.render(values, user=caller, path=request.scope["path"]), code)


def compile_templates() -> None:
    """So that no one's first page waits for it."""
    for environment in map(_environment, words.LANGUAGES):
        for name in environment.list_templates():
            environment.get_template(name)


@functools.cache
def _environment(language: words.Language) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        extensions=["jinja2.ext.i18n"],
        auto_reload=False,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    catalogue = words.catalogue(language)
    environment.install_gettext_translations(catalogue, newstyle=True)  # type: ignore[attr-defined]
    environment.filters.update(
        name=functools.partial(words.name_in, language),
        day=functools.partial(words.day_in, language),
        time=lambda moment: f"{moment:%H:%M}",
        advice=lambda reason: catalogue.gettext(ADVICE[reason]),
        share=lambda part, whole: f"{part / whole:.0%}" if whole else "\N{EN DASH}",
    )
    environment.globals.update(
        language=language,
        LANGUAGES=words.LANGUAGES,
        NOTICE=catalogue.gettext(words.NOTICE),
        EYES=EYES,
        ATTEMPTS=ATTEMPTS,
    )
    return environment
