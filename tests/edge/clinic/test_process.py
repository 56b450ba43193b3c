"""The clinic as a process: killed, cut off from every network, and watched by systemd."""

import hashlib
import itertools
import multiprocessing
import os
import random
import re
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import httpx
import pytest

from eyedge.cli import main
from eyedge.clinic.record.database import is_sound
from tests.edge.clinic.conftest import Api, process, until

ROOT = Path(__file__).parents[3]


def test_kills_at_random_moments_lose_nothing_acknowledged(tmp_path, photographs, request):
    # Each clinic is forked from a process that has done the imports, which are most of a start.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["eyedge.cli.clinic"])
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    words = ["clinic", "--data", str(folder := tmp_path / "clinic"), "--port", str(port)]
    rng, numbers, acknowledged, finished = random.Random(0), itertools.count(), {}, set()

    def answers():
        with suppress(httpx.TransportError):
            return api.http.get("/sign-in")

    def work():
        if left_open := api("GET /status")["open_visit"]:
            has_captures = api(f"GET /visits/{left_open}")["captures"]
            api(f"POST /visits/{left_open}/{'finish' if has_captures else 'cancel'}")
        while True:
            visit = api.begin(api.register(f"P{next(numbers)}"))
            acknowledged[visit] = []
            for eye, name in (("right", "diseased"), ("left", "left")):
                content = photographs[name] + rng.randbytes(8)
                api(f"POST /captures?visit_id={visit}&eye={eye}", content=content)
                acknowledged[visit].append(hashlib.sha256(content).hexdigest())
            api(f"POST /visits/{visit}/finish")
            finished.add(visit)

    kills = request.config.getoption("--kills")
    for round_ in range(kills + 1):
        (child := context.Process(target=main, args=(words,), daemon=True)).start()
        api = Api(f"http://127.0.0.1:{port}", photographs)
        until(answers)
        api.sign_in(set_up=not round_)
        if round_ < kills:
            threading.Timer(rng.uniform(0, 0.7), child.kill).start()
            with pytest.raises(httpx.TransportError):
                work()
            child.join()

    try:
        assert finished
        for number, digests in acknowledged.items():
            visit = api(f"GET /visits/{number}")
            assert [c["files"]["original"] for c in visit["captures"]][: len(digests)] == digests
            assert number not in finished or visit["status"] == "refer"
        listed = {
            digest
            for number in range(1, max(acknowledged) + 2)
            for capture in api.http.get(f"/api/visits/{number}").json().get("captures", ())
            for digest in capture["files"].values()
        }
    finally:
        child.kill()
        child.join()
    assert is_sound(folder / "clinic.sqlite")
    stored = list(folder.glob("images/*/*"))
    assert {hashlib.sha256(file.read_bytes()).hexdigest() for file in stored} == listed
    assert {file.name for file in stored} == listed
    print(f"{kills} kills; {len(finished)} of {len(acknowledged)} visits finished")


def visit_alone():
    """What runs inside the network namespace."""
    with process("--demo") as child:
        page = httpx.get(child.url + "sign-in").text
        api = Api(child.url, {}).sign_in("demo", re.search(r'"password" value="(.+?)"', page)[1])
        number = api.begin(1)
        until(lambda: api("GET /camera")["aim"] is None, 120)
        assert api(f"POST /visits/{number}/finish")["status"] == "refer"
        for document in ("report.pdf", "dicom.zip", "fhir.json"):
            assert api(f"GET /visits/{number}/{document}")
        api.http.close()


def test_a_visit_needs_only_loopback_and_tries_nothing_else(tool, tmp_path):
    isolated = [tool("unshare"), "--net", *["--map-root-user"] * bool(os.geteuid())]
    sending = "connect,sendto,sendmsg,sendmmsg"
    trace = f"{tool('strace')} -f --seccomp-bpf -e trace={sending} -s 0 -o {tmp_path}/trace"
    script = f"from {__name__} import visit_alone; visit_alone()"
    inside = f'{tool("ip")} link set lo up && {trace} "$0" -c "$1"'
    subprocess.run([*isolated, "sh", "-c", inside, sys.executable, script], cwd=ROOT, check=True)
    calls = (tmp_path / "trace").read_text()
    addresses = re.findall(r'port=htons\((\d+)\).*?"([\d.:a-f]+)"', calls)
    assert {address for _, address in addresses} == {"127.0.0.1"}
    assert len({port for port, _ in addresses}) == 1


def test_an_upload_is_on_the_disk_before_it_is_acknowledged(tool, tmp_path, photographs):
    tracing = [tool("strace"), "-Dfy", "--seccomp-bpf", "-e", "trace=fsync,fdatasync,rename,sendto"]
    with process(
        "--data", tmp_path / "clinic", before=[*tracing, "-o", tmp_path / "trace"]
    ) as child:
        api = Api(child.url, photographs).sign_in(set_up=True)
        digest = api.upload("left")["files"]["original"]
        api.http.close()
    steps = (
        rf"fsync\(\d+<\S+{digest}\.partial>",
        rf"rename\(\S+{digest}",
        rf"fsync\(\d+<\S+/images/{digest[:2]}>",
        r"f(data)?sync\(\d+<\S+clinic\.sqlite-wal>",
        "HTTP/1.1 201",
    )
    assert re.search(".*".join(steps), (tmp_path / "trace").read_text(), re.DOTALL)


def test_systemd_hears_that_it_is_ready_and_then_that_it_is_alive(tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(address := str(tmp_path / "n"))
        systemd.settimeout(30)
        environment = os.environ | {"NOTIFY_SOCKET": address, "WATCHDOG_USEC": "300000"}
        with process("--data", tmp_path / "clinic", env=environment):
            assert [systemd.recv(99) for _ in range(3)] == [b"READY=1", *[b"WATCHDOG=1"] * 2]
