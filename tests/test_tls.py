"""TLS, against a test authority."""

import shutil
import subprocess
import tempfile

import pytest

import keelstore
import servers
from keelstore import Config, Unavailable


def certify(folder, name, *options):
    subprocess.run(
        [
            *(
                "openssl",
                "req",
                "-x509",
                "-newkey",
                "rsa:2048",
                "-nodes",
                "-days",
                "2",
                "-subj",
                f"/CN={name}",
            ),
            *("-keyout", f"{name}.key", "-out", f"{name}.crt", *options),
        ],
        cwd=folder,
        check=True,
        capture_output=True,
    )


@pytest.mark.backends("postgres", "mariadb", "mysql")
def test_a_certificate_is_verified_and_a_wrong_one_refused(backend, own_server):
    own_server(backend)
    with tempfile.TemporaryDirectory() as folder:
        for authority in ("ours", "stranger"):
            certify(folder, authority, "-addext", "keyUsage=critical,keyCertSign")
        names = ("-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE")
        certify(folder, "server", "-CA", "ours.crt", "-CAkey", "ours.key", *names)
        settings = [f"ssl-cert={folder}/server.crt", f"ssl-key={folder}/server.key"]
        if backend == "postgres":
            settings = ["ssl=on", *(setting.replace("=", "-file=", 1) for setting in settings)]
            for path in (folder, f"{folder}/server.key") * servers.IS_ROOT:
                shutil.chown(path, "postgres")
        with servers.running(backend, settings=settings) as server:
            verified = f"{server.url}?sslmode=verify-full&sslrootcert={folder}/ours.crt"
            keelstore.open(verified).close()
            for wrong in (
                verified.replace("ours", "stranger"),
                verified.replace("127.0.0.1", "localhost"),
            ):
                with pytest.raises(Unavailable, match="certificate"):
                    keelstore.open(wrong)


def test_verification_is_the_default_for_any_host_that_is_not_local(monkeypatch):
    from keelstore_mysql.connect import _tls
    from keelstore_postgres.connect import _arguments

    monkeypatch.delenv("PGHOST", raising=False)
    for host, remote in (
        ("db.example", True),
        ("10.0.0.1", True),
        ("127.0.0.1", False),
        ("localhost", False),
    ):
        config = Config(url=f"x://{host}/db")
        assert (_arguments(config)["sslmode"] == "verify-full") == remote
        assert getattr(_tls(config, host), "check_hostname", False) == remote
