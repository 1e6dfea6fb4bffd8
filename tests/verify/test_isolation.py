import os
import signal
import subprocess
import sys
import time

import filelock
import pytest

from tileops.port.verify.isolation import Pool, Task

TASKS = """
import fcntl, os, sys, time

seen = []

def count(emit):
    seen.append(1)
    print("noise that must not reach the replies")
    emit(count=len(seen))

def leave(emit):
    emit(step="the second case")
    sys.exit("last words")

def use_family(emit):
    import family

    emit(importer=family.IMPORTER)

def hang(emit):
    lock = open("alive", "w")
    fcntl.flock(lock, fcntl.LOCK_EX)
    os.fork()  # A helper that holds the lock too.
    emit(step="the endless case")
    time.sleep(3600)
"""


def run(root, names, timeout=600, preload=("tasks",)):
    (root / "tasks.py").write_text(TASKS)
    with Pool(root, {}, preload) as pool:
        results = dict(pool.run([Task(f"tasks:{name}", {}) for name in names], 2, timeout))
    return [results[index] for index in range(len(names))]


def test_tasks_share_no_state_and_outlive_a_crash(tmp_path):
    first, crashed, *rest = run(tmp_path, ["count", "leave", "count", "count"])
    assert [(task.of_kind("count"), task.diagnostics()) for task in (first, *rest)] == [
        ([1], [])
    ] * 3
    [found] = crashed.diagnostics()
    assert found.message == "the second case ended its process (exit status 1). last words"


@pytest.mark.parametrize(
    ("body", "importers", "codes"),
    [
        ("", 1, []),
        ("threading.Thread(target=time.sleep, args=[1], daemon=True).start()", 3, []),
        ("raise ValueError", 0, ["V8"] * 3),
        ("os.abort()", 0, ["V8"] * 3),
    ],
    ids=["sound", "starts a thread", "raises", "crashes"],
)
def test_tasks_share_an_import_only_if_it_is_safe(tmp_path, body, importers, codes):
    (tmp_path / "tasks.py").write_text(TASKS)
    (tmp_path / "family.py").write_text(
        f"import os, threading, time\nIMPORTER = os.getpid()\n{body}"
    )
    user, other = Task("tasks:use_family", {}, ["family"]), Task("tasks:count", {})
    with Pool(tmp_path, {}, ["tasks"]) as pool:
        results = dict(pool.run([user, other, user, user], 1, 600))
    stranger = results.pop(1)
    assert not stranger.diagnostics() and "family.py" not in stranger.imported
    assert [found.code for task in results.values() for found in task.diagnostics()] == codes
    assert len({pid for task in results.values() for pid in task.of_kind("importer")}) == importers
    assert codes or all("family.py" in task.imported for task in results.values())


def test_hang_is_stopped_with_the_processes_that_it_started(tmp_path):
    [hung] = run(tmp_path, ["hang"], timeout=2)
    [found] = hung.diagnostics()
    assert (found.code, found.message) == ("V9", "the endless case ran past the time limit.")
    filelock.FileLock(tmp_path / "alive").acquire(timeout=60)


def test_server_that_cannot_start_fails_every_task_with_the_reason(tmp_path):
    for task in run(tmp_path, ["count", "count"], preload=("absent",)):
        [found] = task.diagnostics()
        assert found.code == "V8" and "No module named 'absent'" in found.message


def test_killing_the_command_stops_its_tasks(tmp_path):
    (tmp_path / "tasks.py").write_text(TASKS)
    code = (
        "from tileops.port.verify.isolation import Pool, Task\n"
        "list(Pool('.', {}, []).run([Task('tasks:hang', {})], 1, 3600))"
    )
    environment = {**os.environ, "TMPDIR": str(tmp_path)}
    with subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path, env=environment) as command:
        while command.poll() is None and not any(map(os.path.getsize, tmp_path.rglob("events"))):
            time.sleep(0.05)
        command.kill()
    assert command.returncode == -signal.SIGKILL
    filelock.FileLock(tmp_path / "alive").acquire(timeout=60)
