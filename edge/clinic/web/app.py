"""Assemble the web app."""

from collections.abc import Collection
from importlib.metadata import version
from pathlib import Path

from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles

from eyedge.clinic.record.accounts import Credentials
from eyedge.clinic.service import Clinic
from eyedge.clinic.web import (
    api_accounts,
    api_captures,
    api_oct,
    api_patients,
    api_upkeep,
    api_visits,
    pages,
    problems,
)
from eyedge.clinic.web.guard import Guard
from eyedge.clinic.web.sessions import Sessions
from eyedge.clinic.web.uploads import Uploads

LOOPBACK = ("localhost", "127.0.0.1", "::1")


def create_app(
    clinic: Clinic,
    sessions: Sessions,
    hosts: Collection[str] = LOOPBACK,
    demo: Credentials | None = None,
) -> FastAPI:
    """`demo` is an account to fill in on the sign-in page."""
    # FastAPI's own documentation pages load their scripts from the internet.
    app = FastAPI(
        title="eyedge clinic",
        version=version("eyedge"),
        docs_url=None,
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.clinic, app.state.sessions, app.state.demo = clinic, sessions, demo
    app.state.uploads = Uploads()
    refusal = {"model": problems.Problem, "description": "A refusal"}
    for module in (api_accounts, api_patients, api_visits, api_captures, api_oct, api_upkeep):
        app.include_router(module.router, prefix="/api", responses={"4XX": refusal, "5XX": refusal})
    app.include_router(pages.router)
    # An editable install links each file.
    static = StaticFiles(directory=Path(__file__).with_name("static"), follow_symlink=True)
    app.mount("/static", static)
    problems.install(app)
    app.add_middleware(Guard, hosts=hosts)
    return app
