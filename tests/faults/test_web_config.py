"""`--web.config.file`."""

import json
import ssl

import bcrypt
import pytest
import trustme
import urllib3

from support.cli import run
from support.docs import blocks
from support.programs import ROOT
from support.prometheus import prometheus, query

HASH = bcrypt.hashpw(b"pass:word", bcrypt.gensalt(4)).decode()
TLS = "tls_server_config:\n  cert_file: tls.crt\n  key_file: tls.key\n"
USERS = f"basic_auth_users:\n  prometheus: {HASH}\n"
DATA = ("/", "/metrics", "/api/v1/snapshot", "/unknown")


def issue(folder):
    authority = trustme.CA()
    serving = authority.issue_cert("127.0.0.1")
    serving.cert_chain_pems[0].write_to_path(folder / "tls.crt")
    serving.private_key_pem.write_to_path(folder / "tls.key")
    return authority


@pytest.fixture
def config(tmp_path):
    return tmp_path / "web.yml"


@pytest.fixture
def authority(tmp_path):
    authority = issue(tmp_path)
    authority.cert_pem.write_to_path(tmp_path / "ca.crt")
    return authority


def get(server, path="/metrics", *, trust=None, identity=None, user=None, newest=None):
    """The reply's status, or None if there is no connection."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.maximum_version = newest or ssl.TLSVersion.TLSv1_3
    if trust:
        trust.configure_trust(context)
    if identity:
        identity.configure_cert(context)
    with urllib3.PoolManager(ssl_context=context, retries=False, timeout=60) as pool:
        try:
            reply = pool.request(
                "GET", server.url + path, headers=urllib3.make_headers(basic_auth=user)
            )
        except urllib3.exceptions.HTTPError:
            return None
    assert (b"gpucollect" in reply.data) <= (reply.status == 200)
    return reply.status


def test_a_password_covers_every_route_that_shows_data(serve, config):
    config.write_text(USERS.replace("$2b$", "$2y$"), encoding="utf-16")
    server = serve("--demo", "--web.config.file", config)
    assert [get(server, path, user="prometheus:pass:word") for path in DATA] == [200, 200, 200, 404]
    for user in (
        None,
        "prometheus:wrong",
        "other:pass:word",
        "prometheus:",
        "prometheus:" + "x" * 99,
    ):
        assert {get(server, path, user=user) for path in DATA} == {401}
    assert get(server, "/-/healthy") == get(server, "/-/ready") == 200
    assert HASH[7:] not in server.log


def test_client_certificates_and_their_names(serve, config, authority):
    verify = "  client_auth_type: RequireAndVerifyClientCert\n  client_ca_file: ca.crt\n"
    config.write_text(TLS + verify + "  client_allowed_sans: [prometheus]\n")
    server = serve("--demo", "--web.config.file", config)
    clients = authority.issue_cert("prometheus"), authority.issue_cert("other")
    strangers = trustme.CA().issue_cert("prometheus"), None
    found = [get(server, trust=authority, identity=one) for one in (*clients, *strangers)]
    assert found == [200, 403, None, None]
    config.write_text(TLS + verify)
    assert get(server, trust=authority, identity=clients[1]) == 403


@pytest.mark.parametrize(
    ("more", "expected"),
    [
        ("VerifyClientCertIfGiven\n  client_ca_file: ca.crt", [200, 200, None]),
        ("VerifyClientCertIfGiven", [200, None, None]),
        ("RequestClientCert\n  client_ca_file: ca.crt", [200, 200, 200]),
    ],
)
def test_a_client_certificate_may_be_optional(serve, config, authority, more, expected):
    config.write_text(f"{TLS}  client_auth_type: {more}\n")
    server = serve("--demo", "--web.config.file", config)
    clients = None, authority.issue_cert("prometheus"), trustme.CA().issue_cert("prometheus")
    assert [get(server, trust=authority, identity=one) for one in clients] == expected


def test_a_number_stands_for_its_text_as_it_does_in_go(serve, config):
    headers = "http_server_config:\n  http2: no\n  headers:\n    X-XSS-Protection: 0\n"
    config.write_text(headers + USERS.replace("prometheus", "007"))
    server = serve("--demo", "--web.config.file", config)
    assert [get(server, user=f"{name}:pass:word") for name in ("007", "7")] == [200, 401]
    assert urllib3.request("GET", f"{server.url}/-/ready").headers["X-XSS-Protection"] == "0"


@pytest.mark.parametrize(
    ("more", "with_tls_12"),
    [
        ("  min_version: TLS13\n", None),
        ("  cipher_suites: [TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256]\n", None),
        ("  cipher_suites: [TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256]\n", 200),
        ("  curve_preferences: [X25519, CurveP256]\n", 200),
    ],
)
def test_versions_and_suites(serve, config, authority, more, with_tls_12):
    config.write_text(TLS + more)
    server = serve("--demo", "--web.config.file", config)
    assert get(server, trust=authority, newest=ssl.TLSVersion.TLSv1_2) == with_tls_12
    assert get(server, trust=authority) == 200


def test_changes_are_picked_up_but_never_open_the_port(serve, config, authority, tmp_path):
    config.write_text(TLS)
    server = serve("--demo", "--web.config.file", config)
    renewed = issue(tmp_path)
    assert (get(server, trust=authority), get(server, trust=renewed)) == (None, 200)
    config.write_text(TLS + USERS)
    assert get(server, trust=renewed) == 401
    for text in ("", TLS, "basic_auth_user: {}"):
        config.write_text(text)
        assert [get(server, trust=renewed) for _ in range(2)] == [401, 401]
    assert server.log.count("the earlier web configuration stays") == 3
    config.write_text(TLS + USERS)
    (tmp_path / "tls.key").write_text("half a key")
    assert get(server, trust=renewed, user="prometheus:pass:word") == 200


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("basic_auth_user:\n", "did you mean 'basic_auth_users'"),
        (TLS + "  client_auth: RequireAndVerifyClientCert", "did you mean 'client_auth_type'"),
        (TLS + "  client_ca_file: ca.crt", "goes with client_auth_type"),
        (TLS + "  client_auth_type: RequireAnyClientCert", "client_auth_type must be"),
        (TLS + "  cipher_suites: [TLS_A_WITH_B]", "'TLS_A_WITH_B' is not known"),
        (TLS + "  cipher_suites: [AES]", "'AES' is not known"),
        (TLS.replace("tls.key", "ca.crt"), "not a matching"),
        (TLS.replace("tls.key", "none.key"), "none.key: No such file"),
        ("tls_server_config:\n  cert_file: tls.crt", "needs cert_file and key_file"),
        ("basic_auth_users:\n  alice: hunter2", "'alice' is not a bcrypt hash"),
        ("basic_auth_users:\n  alice:", "Expected `str`"),
        (USERS + "basic_auth_users: {}", "given twice"),
        ("http_server_config:\n  headers: {X-Frame: deny}", "did you mean 'X-Frame-Options'"),
        (TLS + 'basic_auth_users: ""', "Expected `object`"),
        ("- a", "expected keys such as"),
    ],
)
def test_a_mistake_stops_the_start_with_one_line(config, authority, text, message):
    config.write_text(text)
    flags = ("--demo", "--web.listen-address=127.0.0.1:0", "--web.config.file", config)
    (line,) = run("serve", *flags, status=2).stderr.splitlines()
    assert str(config) in line
    assert message in line
    assert "hunter2" not in line


def test_a_real_prometheus_scrapes_through_the_documented_file(serve, config, authority, tmp_path):
    (example,) = blocks((ROOT / "SECURITY.md").read_text(), "yaml")
    config.write_text(example.replace("$2y$10$...", HASH))
    main = tmp_path / "gpucollect.toml"
    main.write_text(f"demo = true\n[web]\nconfig-file = {json.dumps(str(config))}\n")
    server = serve("--config", main)
    client = tmp_path / "client.pem"
    authority.issue_cert("prometheus").private_key_and_cert_chain_pem.write_to_path(client)
    files = {"ca_file": tmp_path / "ca.crt", "cert_file": client, "key_file": client}
    job = {
        "job_name": "gpu",
        "scheme": "https",
        "tls_config": {key: str(path) for key, path in files.items()},
        "basic_auth": {"username": "prometheus", "password": "pass:word"},
        "static_configs": [{"targets": [server.url.removeprefix("https://")]}],
    }
    with prometheus(tmp_path, job) as url:
        assert query(url, "count(gpucollect_device_up)") == [({}, 7)]
