"""An image laid out as the official NGINX one, on the runtimes that take neither links nor forks."""

import shutil
import tomllib

import pytest
import tomli_w

from support import images
from support.cli import runner, write_workload
from support.runtimes import needs_gramine, needs_unikraft
from support.sweeps import sweep

pytestmark = [
    pytest.mark.system,
    pytest.mark.skipif(not shutil.which("umoci"), reason="umoci is not installed"),
]

KEEP = ["/usr/sbin/nginx", "/etc/nginx", "/usr/share/nginx/html", "/etc/passwd", "/etc/group"]
ONE_PROCESS = "daemon off; master_process off;"


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nginx")
    images.oci_layout(folder, images.nginx_files(folder / "tree"), *images.NGINX_CONFIG)
    done = runner(
        "new-workload", "web", "--image", "layout", "--command", "nginx -g 'daemon off;'", cwd=folder
    )
    assert done.status == 0, done.err
    return (folder / "workloads/web/workload.toml").read_text().replace("../..", str(folder))


@pytest.fixture
def edited(generated, tmp_path):
    def workload(*, keep=KEEP, directives="daemon off;", sendfile="on", **keys):
        described = tomllib.loads(generated) | keys
        described["command"][-1] = directives
        described["root"] |= {"keep": keep, "files": {"/etc/nginx/nginx.conf": "nginx.conf"}}
        conf = images.NGINX_CONF.replace("sendfile on", f"sendfile {sendfile}")
        return write_workload(tmp_path, "web", tomli_w.dumps(described), nginx_conf=conf)

    return workload


def served(workload, targets, *plan, status=0):
    flags = ("--workload", workload, "--target", targets, "--client", "host", "--quick")
    return sweep(workload.parent / "out", *plan, *flags, status=status)


def dry_run(workload, target):
    return runner("sweep", "--workload", workload, "--target", target, "--dry-run").err


@pytest.mark.slow
def test_keep_leaves_it_the_folders_that_it_writes(edited):
    assert served(edited(), "native")[0].valid


def test_the_whole_image_runs_with_a_link_among_its_writable_folders(edited):
    assert served(edited(keep=[]), "native")[0].valid


def test_a_dry_run_refuses_its_links_as_a_sweep_does(edited):
    assert "it needs links" in dry_run(edited(keep=[]), "unikraft")


def test_a_dry_run_says_that_it_has_not_seen_an_image_of_a_registry(edited):
    workload = edited()
    described = tomllib.loads((workload / "workload.toml").read_text())
    described["root"] = {"image": "127.0.0.1:9/nginx:1"}
    (workload / "workload.toml").write_text(tomli_w.dumps(described))
    assert "127.0.0.1:9/nginx:1 is not fetched yet" in dry_run(workload, "unikraft")


@needs_gramine
def test_gramine_needs_only_keep(edited):
    assert served(edited(), "gramine")[0].valid


@needs_gramine
def test_gramine_names_the_file_in_a_writable_folder(edited):
    refusal = dry_run(edited(writable={"/etc/nginx": "memory"}), "gramine")
    assert "/etc/nginx/conf.d/default.conf is in one" in refusal


@needs_unikraft
def test_unikraft_serves_from_the_workdir_without_workers_and_sendfile(edited):
    workload = edited(directives=ONE_PROCESS, sendfile="off", workdir="/usr/share/nginx")
    text = (workload / "workload.toml").read_text()
    relative = text.replace('"-g",', '"-p", "./", "-c", "../../../etc/nginx/nginx.conf", "-g",')
    (workload / "workload.toml").write_text(relative)
    (workload / "nginx.conf").write_text(
        (workload / "nginx.conf")
        .read_text()
        .replace("include /etc/nginx/conf.d/*.conf;", "server { root html; }")
    )
    assert served(workload, "unikraft")[0].valid


@needs_unikraft
def test_a_master_process_on_unikraft_is_named_with_its_remedy(edited, tmp_path):
    (tmp_path / "plan.toml").write_text("start_timeout = 150")
    (trial,) = served(edited(), "unikraft", tmp_path / "plan.toml", status=1)
    assert "`master_process off`" in trial.problems[0]


@needs_unikraft
def test_sendfile_on_unikraft_is_named_with_its_remedy(edited):
    (trial,) = served(edited(directives=ONE_PROCESS), "unikraft", status=1)
    assert "`sendfile off`" in trial.problems[0]
    assert "start_timeout" not in trial.problems[0]
