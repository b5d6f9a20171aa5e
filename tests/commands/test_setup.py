"""`runner setup` with the real apt, dpkg and gpg, in a root of their own, against a mirror on loopback."""

import functools
import hashlib
import io
import os
import shutil
import subprocess
import tarfile
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support.cli import runner

RELEASE = "github.com/tsenart/vegeta/releases/download/v12.12.0"
ARCHIVE = "vegeta_12.12.0_linux_amd64.tar.gz"
# Program -> its package, and each repository's folder, key and suite, as its makers publish them.
INTEL = ("download.01.org/intel-sgx/sgx_repo/ubuntu", "intel-sgx-deb.key", "jammy")
OFFICIAL = {
    "kraft": ("kraftkit", [("deb.pkg.kraftkit.sh", "gpg.key", None)]),
    "gramine": ("gramine", [("packages.gramineproject.io", "gramine-keyring-jammy.gpg", "jammy"), INTEL]),
    "occlum": ("occlum", [("occlum.io/occlum-package-repos/debian", "public.key", "jammy"), INTEL]),
    "memtier_benchmark": ("memtier-benchmark", [("packages.redis.io/deb", "../gpg", "jammy")]),
}
# What Occlum needs besides, which the empty root lacks.
PROVIDED = (
    "occlum-toolchains-glibc, libsgx-uae-service, libsgx-dcap-ql, libsgx-dcap-quote-verify, libfuse2, "
    "tzdata, jq, make, binutils, rsync"
)

needs_apt = pytest.mark.skipif(
    os.geteuid() != 0 or not shutil.which("gpg"), reason="this needs gpg, and root so that no sudo is asked"
)


def output(*argv, **options):
    return subprocess.run(argv, capture_output=True, check=True, **options).stdout


class Mirror:
    def __init__(self, folder, url, keys):
        self.files, self.root, self.url, self.keys = folder / "mirror", folder / "root", url, keys
        for path in (
            "etc/apt/sources.list.d",
            "var/lib/dpkg",
            "var/lib/apt/lists",
            "var/log/apt",
            "var/cache/apt",
        ):
            (self.root / path).mkdir(parents=True)
        (self.root / "var/lib/dpkg/status").touch()
        (folder / "apt.conf").write_text(
            f'Dir "{self.root}"; Dir::State::status "{self.root}/var/lib/dpkg/status";\n'
            f'DPkg::Options {{ "--root={self.root}"; "--log=/dev/null"; }};\n'
            'APT::Sandbox::User "root"; Acquire::http::Proxy::127.0.0.1 "DIRECT";\n'
        )
        self.env = {"APT_CONFIG": folder / "apt.conf", "SEALBENCH_CACHE": folder / "cache", "no_proxy": "*"}

    def gpg(self, *argv, **options):
        return output("gpg", "--homedir", self.keys, "--batch", *argv, **options)

    def publish(self, name, signer="maker"):
        package, repositories = OFFICIAL[name]
        for place, key, suite in repositories:
            top = self.files / place
            index = top / f"dists/{suite}/main/binary-amd64/Packages" if suite else top / "Packages"
            index.parent.mkdir(parents=True)
            index.write_text("" if (place, key, suite) == INTEL else self._package(top, package))
            (top / key).write_bytes(
                self.gpg(*([] if key.endswith(".gpg") else ["--armor"]), "--export", "maker")
            )
            base, data = top / f"dists/{suite}" if suite else top, index.read_bytes()
            release = f"Codename: {suite}\nArchitectures: amd64\nComponents: main\n" if suite else ""
            release += "Date: Sat, 01 Jan 2022 00:00:00 UTC\nSHA256:\n"
            release += f" {hashlib.sha256(data).hexdigest()} {len(data)} {index.relative_to(base)}\n"
            (base / "InRelease").write_bytes(self.gpg("-u", signer, "--clearsign", input=release.encode()))

    def _package(self, top, name):
        control = f"Package: {name}\nVersion: 1\nArchitecture: amd64\nProvides: {PROVIDED}\n"
        control += "Maintainer: test\nDescription: test\n"
        for path, text in {"DEBIAN/control": control, f"usr/share/{name}": "installed"}.items():
            (top / "tree" / path).parent.mkdir(parents=True)
            (top / "tree" / path).write_text(text)
        output("dpkg-deb", "--build", top / "tree", top / "p.deb")
        data = (top / "p.deb").read_bytes()
        return f"{control}Filename: ./p.deb\nSize: {len(data)}\nSHA256: {hashlib.sha256(data).hexdigest()}\n"

    def setup(self, name, *flags):
        return runner("setup", name, "--mirror", self.url, "--codename", "jammy", *flags, env=self.env)

    @property
    def added(self):
        return [path for path in (self.root / "etc").rglob("*") if path.is_file()]


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    home = tmp_path_factory.mktemp("g")
    for name in ("maker", "stranger") if shutil.which("gpg") else ():
        output("gpg", "--homedir", home, "--batch", "--passphrase=", "--quick-generate-key", name, "ed25519")
    yield home
    if shutil.which("gpg"):
        output("gpgconf", "--homedir", home, "--kill", "gpg-agent")


@pytest.fixture
def mirror(tmp_path, keys):
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path / "mirror")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield Mirror(tmp_path, f"http://127.0.0.1:{server.server_port}", keys)
        server.shutdown()


@needs_apt
@pytest.mark.parametrize("name", OFFICIAL)
def test_it_shows_its_steps_and_installs_the_signed_package(mirror, name):
    mirror.publish(name)
    done = mirror.setup(name, "--yes")
    assert done.status == 0, done.err
    assert f"apt-get install {OFFICIAL[name][0]}" in done.out
    assert (mirror.root / "usr/share" / OFFICIAL[name][0]).read_text() == "installed"
    added = mirror.added
    assert (mirror.setup(name, "--yes").status, mirror.added) == (0, added)


@needs_apt
@pytest.mark.parametrize("fault", ["signature", "package"])
def test_what_does_not_verify_is_not_installed_and_leaves_no_repository(mirror, fault):
    mirror.publish("kraft", "stranger" if fault == "signature" else "maker")
    if fault == "package":
        (file,) = mirror.files.rglob("p.deb")
        file.write_bytes(file.read_bytes()[:-1] + b"!")
    done = mirror.setup("kraft", "--yes")
    assert (done.status, mirror.added, (mirror.root / "usr").exists()) == (2, [], False)
    assert ("is not signed" if fault == "signature" else "Hash Sum mismatch") in done.err


@pytest.mark.parametrize(("flags", "status"), [([], 2), (["--dry-run", "--yes"], 0)])
def test_without_consent_it_only_shows(mirror, flags, status):
    done = mirror.setup("gramine", *flags)
    assert (done.status, mirror.added) == (status, [])
    assert f"{mirror.url}/packages.gramineproject.io jammy main" in done.out


def test_a_system_without_packages_is_told_so(mirror):
    assert "only for Ubuntu focal and jammy" in runner("setup", "occlum", "--codename", "bookworm").err
    assert "status 404" in mirror.setup("gramine", "--yes").err


@pytest.mark.parametrize("is_whole", [True, False])
def test_a_release_is_installed_only_with_its_checksum_and_is_then_found(mirror, is_whole):
    folder, program = mirror.files / RELEASE, b"#!/bin/sh\n"
    folder.mkdir(parents=True)
    with tarfile.open(folder / ARCHIVE, "w:gz") as archive:
        entry = tarfile.TarInfo("vegeta")
        entry.size = len(program)
        archive.addfile(entry, io.BytesIO(program))
    sums = output("sha256sum", ARCHIVE, cwd=folder) if is_whole else f"{'0' * 64}  {ARCHIVE}\n".encode()
    (folder / "vegeta_12.12.0_checksums.txt").write_bytes(sums)
    done = mirror.setup("vegeta", "--yes")
    assert (done.status, "published checksum" in done.err) == (0 if is_whole else 2, not is_whole)
    doctor = runner("doctor", "--json", env=mirror.env | {"PATH": "/usr/bin:/bin", "SEALBENCH_VEGETA": None})
    assert [each["ok"] for each in doctor.json["checks"] if each["name"] == "vegeta"] == [is_whole]
