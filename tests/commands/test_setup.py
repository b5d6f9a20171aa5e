"""`runner setup` with the real apt, dpkg and gpg, in a root of their own, against a mirror on loopback."""

import functools
import hashlib
import io
import os
import re
import shutil
import subprocess
import tarfile
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from sealbench.commands.official_packages import official_sources
from sealbench.model.catalog import DATA
from sealbench.model.documents import read_toml
from support.cli import runner

RELEASE = "github.com/tsenart/vegeta/releases/download/v12.13.0"
ARCHIVE = "vegeta_12.13.0_linux_amd64.tar.gz"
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

    def publish(self, name, signer="maker", package=None):
        package, repositories = package or OFFICIAL[name][0], OFFICIAL[name][1]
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

    def bare(self, *arguments, **settings):
        """On a machine that has none of the programs. It reaches neither Debian's archive nor a registry."""
        programs = ("qemu", "unikraft_kernel", "gramine_direct", "occlum", "vegeta", "memtier_benchmark")
        env = self.env | {f"SEALBENCH_{name.upper()}": settings.get(name) for name in programs}
        env["PATH"] = f"{os.environ['PATH'].partition(':')[0]}:/usr/bin:/bin"
        flags = ("--mirror", self.url) if arguments[0] == "setup" else ()
        return runner(*arguments, *flags, env=env)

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


@needs_apt
@pytest.mark.parametrize("missing", ["key", "suite", "package"])
def test_every_lack_of_packages_names_other_systems(mirror, missing):
    mirror.publish("memtier_benchmark", package="other" if missing == "package" else None)
    if missing == "key":
        (mirror.files / "packages.redis.io/gpg").unlink()
    done = mirror.setup(
        "memtier_benchmark", "--yes", *(["--codename", "trixie"] if missing == "suite" else [])
    )
    assert (done.status, mirror.added) == (2, [])
    assert "--codename NAME` takes those of another system (focal, jammy, noble)" in done.err


def publish_release(mirror, *, is_whole=True):
    folder, program = mirror.files / RELEASE, b"#!/bin/sh\n"
    folder.mkdir(parents=True)
    with tarfile.open(folder / ARCHIVE, "w:gz") as archive:
        entry = tarfile.TarInfo("vegeta")
        entry.size = len(program)
        archive.addfile(entry, io.BytesIO(program))
    sums = output("sha256sum", ARCHIVE, cwd=folder) if is_whole else f"{'0' * 64}  {ARCHIVE}\n".encode()
    (folder / "vegeta_12.13.0_checksums.txt").write_bytes(sums)


@pytest.mark.parametrize("is_whole", [True, False])
def test_a_release_is_installed_only_with_its_checksum_and_is_then_found(mirror, is_whole):
    publish_release(mirror, is_whole=is_whole)
    done = mirror.setup("vegeta", "--yes")
    assert (done.status, "published checksum" in done.err) == (0 if is_whole else 2, not is_whole)
    again = runner("setup", "--dry-run", env=mirror.env | {"PATH": "/usr/bin:/bin", "SEALBENCH_VEGETA": None})
    assert bool(re.search("Already installed: .*vegeta", again.out)) == is_whole


def test_the_release_is_the_version_that_is_otherwise_compiled():
    compiled = read_toml(DATA / "clients/vegeta/client.toml")["go"]["version"]
    assert f"/{compiled}/" in official_sources()["vegeta"].release.archive


on_a_bare_machine = pytest.mark.skipif(
    any(shutil.which(each, path="/usr/bin") for each in ("gramine-direct", "memtier_benchmark", "vegeta")),
    reason="a program that these tests install is in the system",
)


def planned(done):
    return re.findall(r"^To install (\S+),", done.out, re.MULTILINE)


@needs_apt
@on_a_bare_machine
def test_a_bare_setup_goes_on_after_a_failure_and_then_repeats_only_that(mirror):
    publish_release(mirror)
    mirror.publish("memtier_benchmark")
    done = mirror.bare("setup", "--yes", "--codename", "noble")
    assert planned(done) == ["qemu", "unikraft", "vegeta", "gramine", "memtier_benchmark"]
    assert "Left out: occlum, as it is packaged only for" in done.out
    done = mirror.bare("setup", "--yes", "--codename", "jammy")
    assert (done.status, "1 of 5 were installed, and not qemu, unikraft, gramine" in done.err) == (2, True)
    assert "Already installed: vegeta" in done.out
    assert (mirror.root / "usr/share/memtier-benchmark").exists()
    assert [path.stem for path in mirror.added if path.suffix == ".list"] == ["redis"]


@on_a_bare_machine
@pytest.mark.parametrize(("flags", "status"), [([], 2), (["--dry-run", "--yes"], 0)])
def test_a_bare_setup_without_consent_only_shows(mirror, flags, status):
    publish_release(mirror)
    done = mirror.bare("setup", "--codename", "trixie", *flags)
    assert (done.status, planned(done)) == (status, ["qemu", "unikraft", "vegeta"])
    assert "Left out: gramine, as its documentation lists no packages for trixie" in done.out
    assert not list(mirror.env["SEALBENCH_CACHE"].glob("*/*"))


@on_a_bare_machine
def test_what_the_user_supplies_is_left_alone_and_nothing_is_asked(mirror):
    own = dict.fromkeys(("qemu", "unikraft_kernel", "vegeta"), "/bin/true")
    done = mirror.bare("setup", "--codename", "trixie", **own)
    assert (done.status, planned(done)) == (0, [])
    assert "Already installed: unikraft, vegeta" in done.out
    assert "Left out: qemu, as the setting `qemu` names /bin/true" in done.out


def test_a_flag_before_a_name_is_not_ignored(mirror):
    done = runner("setup", "--dry-run", "qemu", env=mirror.env)
    assert (done.status, "put the flags after" in done.err) == (2, True)


@on_a_bare_machine
def test_doctor_says_what_setup_would_do(mirror):
    checks = {each["name"]: each for each in mirror.bare("doctor", "--json").json["checks"]}
    done = mirror.bare("setup", "--dry-run")
    assert checks["setup"]["detail"] == f"`runner setup` would install {', '.join(planned(done))}"
    for name in ("gramine", "memtier_benchmark"):
        assert (", but " in checks[name]["remedy"]) == (f"Left out: {name}" in done.out)
