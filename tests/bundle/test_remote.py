import functools
import http.server
import json
import os
import shutil
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from bundle.synthetic import ELSEWHERE, HERE, machine, put, sound_digest, tree, warm

from magicc.bundle.archive import Limits
from magicc.bundle.drafts import draft_in
from magicc.bundle.remote import transport
from magicc.bundle.remote.ship import pull, push
from magicc.errors import CannotRunError, DamageError

OLDER_TORCH = replace(HERE, torch="2.11.0")


@pytest.fixture(autouse=True)
def no_pauses_or_proxies(monkeypatch):
    monkeypatch.setattr(transport, "PAUSES", (0, 0, 0))
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith("AWS_"):
            monkeypatch.delenv(name)


@pytest.fixture
def web(tmp_path):
    """Serves `remote/`. Each of `faults` spoils one request: with a status, or with None by cutting the body."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            server.asked.append(self.path)
            if not server.faults:
                return super().do_GET()
            status = server.faults.pop(0)
            self.send_response(status or 200)
            self.send_header("Content-Length", "0" if status else "100")
            for value in server.retry_after:
                self.send_header("Retry-After", value)
            return self.end_headers()

        def log_message(self, *_): ...

    server = http.server.HTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=tmp_path / "remote"))
    server.faults, server.asked, server.place = [], [], f"127.0.0.1:{server.server_port}"
    server.retry_after = []
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture
def s3(tmp_path, monkeypatch, no_pauses_or_proxies):
    """The URL of a bucket on a SeaweedFS of this test's own."""
    if not (weed := os.environ.get("MAGICC_TEST_WEED") or shutil.which("weed")):
        pytest.skip("needs SeaweedFS: put `weed` on PATH or in MAGICC_TEST_WEED, as .ci/run does")
    s3fs = pytest.importorskip("s3fs")
    names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in names]
    ports = {name: each.getsockname()[1] for name, each in zip(names, sockets, strict=True)}
    for each in sockets:
        each.close()
    variables = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['s3.port']}",
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy-secret",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    identity = {"name": "test", "credentials": [{"accessKey": "dummy", "secretKey": "dummy-secret"}]}
    config = put(tmp_path / "weed/s3.json", json.dumps({"identities": [identity | {"actions": ["Admin"]}]}))
    command = [weed, "server", f"-dir={config.parent}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3"]
    command += [f"-s3.config={config}", "-s3.ip.bind=127.0.0.1", "-s3.port.iceberg=0", "-master.telemetry=false"]
    command += ["-master.peers=none", "-master.volumeSizeLimitMB=16", "-volume.max=32", "-volume.minFreeSpace=0"]
    command += ["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]
    command += [f"-{name}={port}" for name, port in ports.items()]
    with (
        (tmp_path / "weed.log").open("w") as log,
        subprocess.Popen(command, cwd=tmp_path, stdout=log, stderr=log) as server,
    ):
        try:
            deadline = time.monotonic() + 120
            while not _listens(ports["s3.port"]):
                assert server.poll() is None and time.monotonic() < deadline, (tmp_path / "weed.log").read_text()
                time.sleep(0.1)
            s3fs.S3FileSystem(skip_instance_cache=True).mkdir("models")
            yield "s3://models"
        finally:
            server.kill()
            for port in ports.values():  # it has no flag for the place of these
                for left in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                    left.unlink()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def round_trip(push_to, pull_from, folder):
    def pulled(environment, expect=None):
        pull(pull_from, folder / "out", expect, Limits(), machine(environment))
        return sound_digest(folder / "out")

    bundles = [warm(folder / str(at), environment=each) for at, each in enumerate((HERE, ELSEWHERE, OLDER_TORCH))]
    with ThreadPoolExecutor() as threads:
        mine, wide, older = (report.digest for report in threads.map(lambda each: push(each, push_to), bundles))
    assert (pulled(HERE), pulled(OLDER_TORCH), pulled(ELSEWHERE, wide)) == (mine, older, wide)
    newer = push(warm(folder / "newer", salt="newer"), push_to)
    assert mine in newer.notes[0] and (pulled(HERE), pulled(HERE, mine)) == (newer.digest, mine)
    with pytest.raises(CannotRunError, match=r"Python is 3\.99 here and 3\.11"):
        pulled(replace(HERE, python="3.99"))
    with pytest.raises(CannotRunError, match="lacks avx512f"):
        pulled(HERE, wide)
    with pytest.raises(DamageError, match="no bundle with the digest"):
        pulled(HERE, "0" * 64)
    assert sound_digest(folder / "out") == mine


def test_through_a_folder(tmp_path):
    round_trip(str(tmp_path / "remote"), f"file://{tmp_path}/remote", tmp_path)


def test_through_http(web, tmp_path):
    round_trip(str(tmp_path / "remote"), f"http://{web.place}", tmp_path)


def test_through_s3(s3, tmp_path, cache, monkeypatch):
    round_trip(f"{s3}/ranker", f"{s3}/ranker", tmp_path)
    assert cache("pull", f"{s3}/nothing", tmp_path / "out")[0] == 2
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong-secret")
    code, text = cache("push", tmp_path / "newer", f"{s3}/ranker", text=True)
    assert code == 3 and "wrong-secret" not in text


def test_transient_errors_are_retried_and_others_are_not(cache, web, bundle, tmp_path):
    push(bundle, str(tmp_path / "remote"))
    web.faults += [503, None, 429]
    assert cache("pull", f"http://{web.place}", tmp_path / "out", "--any-machine")[0] == 0
    for faults, attempts in (([403] * 4, 1), ([500] * 4, 4)):
        web.faults[:], web.asked[:] = faults, []
        assert (cache("pull", f"http://{web.place}", tmp_path / "out")[0], len(web.asked)) == (3, attempts)


def test_retry_after_is_honoured_in_both_of_its_forms(cache, web, bundle, tmp_path, monkeypatch):
    push(bundle, str(tmp_path / "remote"))
    now, waits = 784111777, []  # the date below, less 40 seconds
    monkeypatch.setattr(transport, "time", SimpleNamespace(sleep=waits.append, time=lambda: now))
    for value, expected in {"7": [7], "Sun, 06 Nov 1994 08:50:17 GMT": [40], "soon": [0], "3600": []}.items():
        web.faults[:], web.retry_after[:], waits[:] = [429], [value], []
        code, text = cache("pull", f"http://{web.place}", tmp_path / "out", "--any-machine", text=True)
        assert (code, waits) == (0 if expected else 3, expected)
    assert "3600 s" in text


@pytest.mark.parametrize("content", ["{", "[]", '{"digest": "../x"}', None])
def test_one_bad_offer_stops_nobody(web, bundle, tmp_path, content):
    remote = tmp_path / "remote"
    put(remote / "offers/bad.json" / ("inner" if content is None else ""), content or "")
    pushed = push(bundle, str(remote))
    index = json.loads((remote / "index.json").read_text())
    put(remote / "index.json", json.dumps(index | {"offers": [content, *index["offers"]]}))
    pulls = [pull(url, tmp_path / "out", None, Limits(), machine()) for url in (str(remote), f"http://{web.place}")]
    assert [each.digest for each in pulls] == [pushed.digest] * 2
    assert [len(each.notes) for each in (pushed, *pulls)] == [bool(content), bool(content), 1]


def test_the_drafts_of_a_killed_pack_or_push_are_removed_by_the_next(cache, bundle, tmp_path, monkeypatch):
    folders = [tmp_path / name for name in ("packed", "scratch", "remote/bundles")]
    monkeypatch.setattr("tempfile.tempdir", str(folders[1]))
    with draft_in(folders[0]) as in_use:
        in_use.write_text("being written")
        abandoned = [put(folder / in_use.name.replace(".tmp", "0.tmp"), "cut") for folder in folders]
        assert cache("pack", bundle, folders[0] / "b.tar.zst")[0] == cache("push", bundle, tmp_path / "remote")[0] == 0
        assert in_use.exists() and not any(file.exists() for file in abandoned)
    assert not list(tmp_path.rglob("*.tmp"))


def test_credentials_in_a_url_are_never_shown_or_stored(cache, web, bundle, tmp_path):
    push(bundle, str(tmp_path / "remote"))
    url = f"http://me:sesame-1@{web.place}?signature=sesame%2F2"
    for faults, expected in (([], 0), ([403], 3), ([404], 2), ([None] * 4, 3)):
        web.faults[:] = faults
        code, text = cache("pull", url, tmp_path / "out", "--any-machine", "--json", text=True)
        assert code == expected and "sesame" not in text
    assert web.asked[0] == "/index.json?signature=sesame%2F2" and "sesame" not in str(tree(tmp_path))
    for url in ("s3://me:sesame@bucket/x", "s3://me:ses/sesame@bucket/x", f"http://me:sesame@{web.place}"):
        code, text = cache("push", bundle, url, text=True)
        assert code == 2 and "sesame" not in text


def test_a_swapped_archive_is_refused(cache, bundle, tmp_path):
    digest = push(bundle, str(tmp_path / "remote")).digest
    cache("pack", warm(tmp_path / "other", salt="other"), tmp_path / f"remote/bundles/{digest}.tar.zst")
    for pinned in ([], ["--expect", digest]):
        code, report = cache("pull", tmp_path / "remote", tmp_path / "out", "--any-machine", *pinned)
        assert (code, report["error"]["code"], (tmp_path / "out").exists()) == (1, "unexpected", False)
