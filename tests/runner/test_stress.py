import json
import os
import random
import resource
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from support import python, verdict

import opcfg
from opcfg import Op, normal
from opcfg.runner.jobs import plan

RUN = [sys.executable, "-m", "opcfg", "run"]


def descendants(pid):
    with suppress(OSError):
        for listing in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in map(int, listing.read_text().split()):
                yield from (child, *descendants(child))


def test_every_case_gets_one_result_when_workers_are_killed_at_random(tmp_path):
    select = ["broadcast_mul", "broadcast_div", "broadcast_sub", "--check", "gradient", "--full"]
    chance, kills = random.Random(0), 0
    with subprocess.Popen(
        [*RUN, *select, "--json", tmp_path / "r.json"], stdout=subprocess.DEVNULL
    ) as parent:
        while parent.poll() is None:
            time.sleep(0.3)
            if (found := list(descendants(parent.pid))) and kills < 5:
                with suppress(ProcessLookupError):
                    os.kill(chance.choice(found), signal.SIGKILL)
                    kills += 1
                time.sleep(1)
    results = json.loads((tmp_path / "r.json").read_text())["results"]
    due = plan(opcfg.builtin().cases(*select[:3], full=True), ["gradient"])
    assert kills
    assert [result["id"] for result in results] == [job.case.id for job in due]


def test_a_full_disk_leaves_the_old_report(tmp_path):
    (tmp_path / "r.json").write_text("old")
    ran = subprocess.run(
        [*RUN, "exp", "--check", "forward", "--json", tmp_path / "r.json"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096)),
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},
        capture_output=True,
        text=True,
    )
    assert (ran.returncode, "cannot write" in ran.stderr, " passed" in ran.stdout) == (
        2,
        True,
        True,
    )
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("r.json", "old")]


def test_two_runs_at_once_without_a_terminal_in_an_awkward_folder(tmp_path):
    (folder := tmp_path / "déjà vu").mkdir()
    detached = {"cwd": folder, "stdin": subprocess.DEVNULL, "start_new_session": True}
    runs = [
        subprocess.Popen([*RUN, name, "--json", "é r.json"], **detached)
        for name in ("exp/matrix", "log/matrix")
    ]
    assert [run.wait() for run in runs] == [0, 0]
    assert len({r["id"] for r in json.loads((folder / "é r.json").read_text())["results"]}) == 1


def test_from_a_process_whose_mxnet_has_used_threads():
    program = (
        "import opcfg; x = opcfg.load_mxnet().nd.ones((512, 512)); (x * x).exp().sum().asnumpy()\n"
        "print(opcfg.run([opcfg.builtin().case('dot/plain')], checks=['forward']).summary())"
    )
    assert python("-c", program, OMP_NUM_THREADS="2").stdout == "1 passed\n"


def test_a_case_past_the_memory_limit_is_refused(worker):
    huge = Op("huge", based_on="add_n", args={"args": (normal(2**26),) * 3})
    assert "past the limit" in verdict(worker, huge).message


def test_pytest_through_socket_gateways(tmp_path):
    with ExitStack() as stack:
        gateways = []
        for _ in range(2):
            with socket.create_server(("127.0.0.1", 0)) as probe:
                address = f"127.0.0.1:{probe.getsockname()[1]}"
            command = [sys.executable, "-u", "-m", "execnet.script.socketserver", address]
            server = stack.enter_context(
                subprocess.Popen(command, stdout=subprocess.PIPE, cwd=tmp_path)
            )
            stack.callback(server.kill)
            next(line for line in server.stdout if b"Accept" in line)
            gateways += ["--tx", f"socket={address}"]
        ran = python(
            "-m", "pytest", "--opcfg", "exp/matrix", "--dist", "load", *gateways, cwd=tmp_path
        )
    assert "2 workers" in ran.stdout
    assert " 4 passed, 1 xfailed" in ran.stdout
