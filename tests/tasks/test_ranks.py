"""The launcher of ranks, with plain scripts in place of a framework."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import psutil

TASKS = Path(__file__).parents[2] / "tasks"
PROLOGUE = """\
import os, signal, socket, sys, time
from _harness import ranks
if not ranks.is_rank():
    sys.exit(ranks.launch(3))
rank = int(os.environ["PADDLE_TRAINER_ID"])
"""


def launch(folder, body):
    (folder / "train.py").write_text(PROLOGUE + textwrap.dedent(body))
    env = os.environ | {"PYTHONPATH": str(TASKS)}
    return subprocess.run([sys.executable, "train.py", "a b"], cwd=folder, env=env, capture_output=True, text=True)


def test_each_rank_runs_the_same_command(tmp_path):
    done = launch(tmp_path, """os.write(1, f"{rank}/{os.environ['PADDLE_TRAINERS_NUM']} {sys.argv[1]}\\n".encode())""")
    assert (done.returncode, sorted(done.stdout.splitlines())) == (0, ["0/3 a b", "1/3 a b", "2/3 a b"])


def test_a_rank_that_dies_ends_the_others_and_its_signal_is_the_exit_code(tmp_path):
    body = """
        open(f"{os.getpid()}.pid", "w").close()
        while rank != 1 or len(os.listdir()) < 4:
            time.sleep(0.05)
        os.kill(os.getpid(), signal.SIGKILL)
    """
    assert launch(tmp_path, body).returncode == 137
    assert [psutil.pid_exists(int(path.stem)) for path in tmp_path.glob("*.pid")] == [False] * 3


def test_the_first_ranks_store_is_moved_to_the_address_that_the_others_know(tmp_path):
    body = """
        store = []
        if rank == 0:
            ranks.serve_on_loopback(lambda: store.append(socket.create_server(("127.0.0.2", 0))))
            print("%s:%d" % store[0].getsockname(), os.environ["PADDLE_MASTER"])
    """
    listening, known = launch(tmp_path, body).stdout.split()
    assert listening == known
    assert listening.startswith("127.0.0.1:")
