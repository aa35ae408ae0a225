"""A workload's own authority and client certificate, against a server that demands one."""

import json
import shutil
import ssl
import subprocess

import pytest
from pydantic import ValidationError

from tailfault.errors import BadInput
from tailfault.loadgen.client.orders import spec_for
from tests.loadgen.driving import job, run
from tests.loadgen.server import Call
from tests.workloads.planning import plan, workload

pytestmark = pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make certificates")

URL = "https://model.test"


@pytest.fixture
def keys(tmp_path):
    def openssl(command):
        subprocess.run(["openssl", *command.split()], check=True, capture_output=True, cwd=tmp_path)

    for name in ("server", "client"):
        openssl(
            f"req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 -subj /CN={name} "
            f"-addext subjectAltName=DNS:model.test -keyout {name}.key -out {name}.pem"
        )
    openssl("pkey -in client.key -aes128 -passout pass:test -out locked.key")
    openssl("x509 -in client.pem -outform der -out client.der")
    return tmp_path


def test_both_ends_are_verified_by_a_worker_that_has_no_files(keys, serve, generator):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=keys / "client.pem")
    context.verify_mode = ssl.CERT_REQUIRED
    context.load_cert_chain(keys / "server.pem", keys / "server.key")
    server = serve(Call.reply, tls=context)
    both = (
        "Bag Attributes: caf\u00e9\n" + (keys / "client.key").read_text() + (keys / "client.pem").read_text()
    )
    (keys / "both.pem").write_text(both, encoding="utf-8-sig", newline="\r\n")
    trust = {"ca_file": keys / "server.pem"}
    identity = {"client_cert": keys / "client.pem", "client_key": keys / "client.key"}
    cases = {
        "two files": trust | identity,
        "one file": trust | {"client_cert": keys / "both.pem"},
        "anonymous": trust,
        "untrusting": identity,
    }
    address = ("127.0.0.1", server.port)
    jobs = [job(name, 1, address, url=URL, rate="3/s", **settings) for name, settings in cases.items()]
    saved = json.dumps(workload("http", url=URL, **cases["two files"]).redacted())
    for path in keys.iterdir():
        path.unlink()
    result = run(generator, jobs)

    assert set(result.of("two files").outcome) == set(result.of("one file").outcome) == {"ok"}
    assert set(result.of("anonymous").outcome) <= {"tls_error", "connection_lost"}
    assert set(result.of("untrusting").outcome) == {"tls_error"}
    assert len(server.calls) == 6
    assert "BEGIN" not in saved + repr(jobs)


def test_grpc_offers_h2():
    traffic = job("frames", kind="camera", url=URL, protocol="grpc")
    assert spec_for(traffic, trial=True).job.tls.alpn == "h2"


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"ca_file": "client.key"}, "client.key: there is no certificate"),
        ({"ca_file": "client.der"}, "convert it to PEM"),
        ({"client_cert": "client.pem"}, "no private key"),
        ({"client_cert": "client.pem", "client_key": "server.key"}, "does not work with the certificate"),
        ({"client_cert": "client.pem", "client_key": "locked.key"}, "needs a passphrase"),
        ({"client_key": "client.key"}, "add `client_cert`"),
    ],
)
def test_an_unusable_file_is_refused_before_the_run(keys, files, cause):
    with pytest.raises((BadInput, ValidationError), match=cause):
        plan("http", url=URL, **{key: keys / name for key, name in files.items()})


def test_certificates_are_refused_without_https(keys):
    with pytest.raises(ValidationError, match="https://"):
        workload("llm", url="http://model.test", ca_file=keys / "server.pem")
