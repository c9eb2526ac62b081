import os
import signal
import stat
import subprocess
import sys
import tempfile

import pytest

from rgdm.preprocessing.errors import InputError
from rgdm.ui.sessions import SessionStore
from rgdm.ui.uploads import (
    check_upload_path,
    create_upload_directory,
    delete_expired_files,
    derive_output_path,
    describe_error,
)

SERVER_SCRIPT = """
import select, sys
from rgdm.ui.uploads import create_upload_directory, interrupt_on_termination

interrupt_on_termination()
with create_upload_directory() as directory:
    (directory / "face.jpg").write_text("private")
    print(directory, flush=True)
    while not select.select([sys.stdin], [], [], 0.05)[0]:
        pass
"""


@pytest.fixture
def temporary_root(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path


def start_server_process():
    process = subprocess.Popen(
        [sys.executable, "-c", SERVER_SCRIPT],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    )
    assert process.stdout.readline()
    return process


def test_expired_files_are_deleted_unless_permanent(tmp_path):
    for name in ("old", "new", "example"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "hopper.jpg").write_text(name)
    (tmp_path / "empty").mkdir()
    for path in set(tmp_path.rglob("*")) - {tmp_path / "new/hopper.jpg"}:
        os.utime(path, (1, 1))
    delete_expired_files(tmp_path, 2, permanent_paths={tmp_path / "example/hopper.jpg"})
    assert sorted(path.parent.name for path in tmp_path.rglob("*.jpg")) == ["example", "new"]
    assert not (tmp_path / "empty").exists()


def test_start_deletes_only_the_directories_of_dead_servers(temporary_root):
    (temporary_root / "rgdm-uploads-unrelated").mkdir()
    with start_server_process() as process:
        with create_upload_directory():
            assert len(list(temporary_root.rglob("face.jpg"))) == 1
        process.kill()
    assert len(list(temporary_root.rglob("face.jpg"))) == 1
    with create_upload_directory() as directory:
        assert list(temporary_root.rglob("face.jpg")) == []
        assert stat.S_IMODE(directory.stat().st_mode) == 0o700
    assert [path.name for path in temporary_root.iterdir()] == ["rgdm-uploads-unrelated"]


@pytest.mark.parametrize("signal_number", [signal.SIGHUP, signal.SIGTERM])
def test_termination_signal_deletes_the_uploads(temporary_root, signal_number):
    with start_server_process() as process:
        process.send_signal(signal_number)
        process.wait()
    assert list(temporary_root.iterdir()) == []


def test_only_existing_uploads_are_accepted(temporary_root):
    (outside_path := temporary_root / "outside.jpg").touch()
    with create_upload_directory():
        path = derive_output_path("顔" * 80 + ".jpg", "-no-glasses.png")
        path.touch()
        assert check_upload_path(str(path)) == str(path)
        assert describe_error(InputError(f"{path} is full.")) == f"{path.name} is full."
        for rejected_path in (outside_path, path.with_name("deleted.jpg")):
            with pytest.raises(InputError, match="Upload it again") as error:
                check_upload_path(str(rejected_path))
            assert str(temporary_root) not in str(error.value)


def test_access_postpones_a_sessions_expiry(monkeypatch):
    store = SessionStore()
    for access_time, visitor_id in [(1, "idle"), (2, "active"), (4, "active")]:
        monkeypatch.setattr("time.time", lambda access_time=access_time: access_time)
        store.get_or_create("gallery", visitor_id, list).append(access_time)
    store.delete_expired(cutoff_time=3)
    assert store.get_or_create("gallery", "idle", list) == []
    assert store.get_or_create("gallery", "active", list) == [2, 4]
