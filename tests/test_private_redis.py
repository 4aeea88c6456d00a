"""What real hosts do to the private Redis.

NBFILTER_SERVERS=/a/redis-server:/b/valkey-server also hands one store from each of those programs to the next.
"""

import errno
import itertools
import os
import shutil
import subprocess
from unittest import mock

import pytest

from nbfilter.store.embedded.recovery import mend_torn_end
from support.clients import ALICE, send
from support.mail import HAM, MISS, SPAM, report_of, unique, verdict
from support.office import Office
from support.system import need, wait_for, write

SERVERS = [shutil.which("redis-server") or shutil.which("valkey-server")]
SERVERS += filter(None, os.environ.get("NBFILTER_SERVERS", "").split(":"))


@pytest.fixture
def site(install, sample_model):
    (site := install()).run("restore", sample_model)
    site.learn("spam", [MISS])
    return site


def log_file(site):
    return max((site.state / "redis" / "appendonlydir").glob("*.incr.aof"))


def only(folder, **programs):
    """The environment of a host that has just these servers."""
    folder.mkdir()
    for name, program in programs.items():
        write(folder / f"{name}-server", f'#!/bin/sh\nexec {program} "$@"\n'.encode()).chmod(0o755)
    return {"env": {"PATH": str(folder)}}


def test_a_store_opens_with_the_server_that_can_read_it(site, tmp_path):
    for at, programs in enumerate(
        [{"redis": "/bin/false", "valkey": SERVERS[0]}, {"redis": SERVERS[0], "valkey": "/bin/false"}]
    ):
        assert site.json("status", **only(tmp_path / str(at), **programs))["spam"] == 51


def test_every_server_reads_what_another_wrote(site, tmp_path):
    for at, program in enumerate(itertools.chain(*itertools.product(SERVERS, repeat=2))):
        host = only(tmp_path / str(at), redis=program)
        site.run("erase", "nobody@example.org", "--yes", **host)  # which rewrites the files
        site.run("learn", "--spam", "-", stdin=unique(SPAM), **host)
        assert site.json("status", **host)["spam"] == 52 + at
    assert not list(site.state.rglob("*.rdb"))


def test_the_format_of_one_server_alone_is_converted(site, tmp_path):
    as_released = only(tmp_path / "bin", redis=SERVERS[0])
    (script := tmp_path / "bin" / "redis-server").write_text(script.read_text().strip() + " --aof-use-rdb-preamble yes")
    site.run("erase", "nobody@example.org", "--yes", **as_released)
    assert list(site.state.rglob("*.rdb"))
    site.serve("milter")
    wait_for(lambda: not list(site.state.rglob("*.rdb")))
    assert site.json("status")["spam"] == 51


def test_a_locale_that_is_not_installed(site):
    assert site.json("status", env={"LANG": "xx_XX.UTF-8", "LC_ALL": "xx_XX.UTF-8"})["trained"]


@pytest.mark.parametrize("cut", [0, 1, 30, 200])
@pytest.mark.parametrize("zeros", [4096, 0])
def test_a_torn_end_is_dropped_and_kept_in_a_copy(site, cut, zeros):
    whole = log_file(site).read_bytes()
    unfinished = b"*1\r\n$5\r\nMULTI\r\n*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$400\r\n" + b"v" * 400
    log_file(site).write_bytes(torn := whole + unfinished[: cut or (0 if zeros else 15)] + bytes(zeros))
    assert "unfinished write" in site.run("status")
    assert site.json("status")["spam"] == 51
    assert [copy.read_bytes() for copy in (site.state / "redis").glob("damaged-*")] == [torn]


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[:5000] + bytes(600) + data[5600:],
        lambda data: data.replace(b"$4\r\nHSET", b"$99999999\r\nHSET", 1),
    ],
)
def test_damage_elsewhere_is_left_alone_and_restore_still_works(site, sample_model, damage):
    log_file(site).write_bytes(damaged := damage(log_file(site).read_bytes()))
    site.serve("milter")
    assert "is damaged at byte" in site.run("doctor", status=1)
    assert log_file(site).read_bytes() == damaged
    assert "Restored 50 spam" in site.run("restore", sample_model)
    assert damaged in [file.read_bytes() for file in (site.state / "redis").glob("damaged-*/*")]


def test_a_last_write_with_a_hole_is_dropped(site):
    unfinished = b"*1\r\n$5\r\nMULTI\r\n*3\r\n$3\r\nSET\r\n" + bytes(512) + b"v" * 400
    log_file(site).write_bytes(log_file(site).read_bytes() + unfinished)
    assert "unfinished write" in site.run("status")
    assert site.json("status")["spam"] == 51


def test_a_base_file_of_zeros_is_no_torn_end(site):
    [base] = log_file(site).parent.glob("*.base.aof")
    base.write_bytes(bytes(4096))
    assert "is damaged at byte 0" in site.run("status", status=75)


def test_a_torn_end_is_dropped_when_the_disk_has_no_room_for_a_copy(site):
    whole = log_file(site).read_bytes()
    log_file(site).write_bytes(whole + bytes(4096))
    with mock.patch("shutil.copystat", side_effect=OSError(errno.ENOSPC, "No space left on device")):
        assert "no room for a copy" in mend_torn_end(site.state / "redis")
    assert (log_file(site).read_bytes(), list((site.state / "redis").glob("damaged-*"))) == (whole, [])


def test_scoring_goes_on_while_the_disk_is_full(install, sample_model, hop, tmp_path, request):
    need("mount", root=True)
    (site := install(feedback__spool_dir=str(tmp_path / "spool"))).state.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", site.state], check=True)
    request.addfinalizer(lambda: subprocess.run(["umount", "--lazy", site.state], check=True))
    site.run("restore", sample_model)
    office = Office(site, hop)
    subprocess.run(["dd", "if=/dev/zero", f"of={site.state}/ballast", "bs=4k"], capture_output=True)
    for _ in range(2):
        assert {verdict(office.receive(unique(HAM))) for _ in range(50)} == {"ham"}
        site.stop()
        site.serve()
    assert office.report(report_of(MISS)).endswith("1 queued")
    assert "broken  disk: the disk that holds" in site.run("doctor", status=1)
    site.run("backup", tmp_path / "backup.gz")
    (site.state / "ballast").unlink()
    wait_for(lambda: site.rows("journal", "--reporter", ALICE))
    send(site.ports["smtp"], MISS)
    assert verdict(hop.deliveries[-1].data) == "spam"
    site.stop()
