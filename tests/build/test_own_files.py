"""A workload's own files and programs never take this machine's in their place."""

import shutil
import subprocess

import pytest

from sealbench.build.minimal_rootfs import LOADER
from sealbench.build.own_files import own_files
from sealbench.build.supplied import find_supplied, with_libraries
from sealbench.model.errors import SealbenchError
from sealbench.model.settings import Settings


@pytest.fixture
def site(tmp_path):
    (tmp_path / "work/site/pages").mkdir(parents=True)
    (tmp_path / "work/site/pages/index").write_text("own")
    (tmp_path / "secret").write_text("this machine's")
    return tmp_path / "work/site"


@pytest.mark.parametrize("destination", ["pages", "/etc/pages", "../site/pages"])
def test_a_link_among_them_leads_to_their_own_file(site, destination):
    (site / "link").symlink_to(destination)
    files = own_files({"/etc": "site"}, site.parent)
    assert {path: file.read_text() for path, file in files.items()} == {
        "/etc/link/index": "own",
        "/etc/pages/index": "own",
    }


@pytest.mark.parametrize(
    "destination", ["/etc/passwd", "/usr/share", "../../secret", "../..", "absent", ".", "link"]
)
def test_one_that_leads_elsewhere_is_refused(site, destination):
    (site / "link").symlink_to(destination)
    with pytest.raises(SealbenchError, match="link"):
        own_files({"/etc": "site"}, site.parent)


@pytest.fixture
def rootfs(tmp_path):
    """Its program needs a libz.so.1, which this machine has too."""
    for folder in ("usr/bin", "usr/lib/x86_64-linux-gnu", "lib64", "opt"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "z.c").write_text("int answer(void) { return 42; }")
    (tmp_path / "main.c").write_text("int answer(void); int main(void) { return answer(); }")
    for command in (
        "cc -shared -fPIC -Wl,-soname,libz.so.1 z.c -o opt/z.so",
        "cc main.c opt/z.so -o usr/bin/job",
    ):
        subprocess.run(command.split(), cwd=tmp_path, check=True)
    (tmp_path / "usr/lib/x86_64-linux-gnu/libz.so.1").symlink_to("/opt/z.so")
    (tmp_path / "usr/bin/true").symlink_to("/usr/bin/job")
    shutil.copy(LOADER, tmp_path / "lib64")
    return tmp_path


@pytest.mark.parametrize("name", ["usr/bin/job", "usr/bin/true"])
def test_a_program_of_another_rootfs_brings_the_libraries_of_that_one(rootfs, name):
    supplied = with_libraries(find_supplied(name, rootfs, Settings()))
    assert (supplied.program, supplied.libraries) == (
        rootfs / "usr/bin/job",
        {"libz.so.1": rootfs / "opt/z.so"},
    )


def test_a_library_that_it_lacks_is_not_taken_from_this_machine(rootfs):
    (rootfs / "opt/z.so").unlink()
    with pytest.raises(SealbenchError, match=r"needs libz\.so\.1, which its own root file system"):
        with_libraries(rootfs / "usr/bin/job")


def test_an_unpacked_package_brings_the_libraries_beside_it(rootfs):
    shutil.rmtree(rootfs / "lib64")
    library = (rootfs / "opt/z.so").replace(rootfs / "usr/lib/x86_64-linux-gnu/libz.so.1")
    assert with_libraries(rootfs / "usr/bin/job").libraries == {"libz.so.1": library}
