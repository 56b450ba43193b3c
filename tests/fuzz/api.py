"""Fuzz a clinic of its own with schemathesis: python -m tests.fuzz.api [OPTION...]"""

import subprocess
import sys
import tempfile
from pathlib import Path

from eyedge.imaging import SAMPLE
from tests.edge.clinic.conftest import Api, process

# Made-up hosts would be called and made-up paths written to. The rest would sign it out.
_LEFT_OUT = "^/api/(destinations|backups|research-exports|packs$|session|accounts/)"


def main(*options):
    with tempfile.TemporaryDirectory() as name, process("--data", Path(name, "clinic")) as child:
        api = Api(child.url, {"eye": SAMPLE.read_bytes()}).sign_in(set_up=True)
        api.visit(patient := api.register(), right=(), left=("eye",))
        api.upload("eye", api.begin(patient), "left")
        command = [
            Path(sys.executable).with_name("schemathesis"),
            *("run", f"{child.url}openapi.json", "--exclude-path-regex", _LEFT_OUT),
            *("--header", f"Authorization: {api.http.headers['Authorization']}"),
            *("--checks", "not_a_server_error,response_schema_conformance"),
        ]
        return subprocess.run([*command, *options], cwd=name, check=False).returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
