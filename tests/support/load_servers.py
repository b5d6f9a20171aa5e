"""Real servers that misbehave, and sweeps of them that a test can interfere with."""

import os
import signal
import time
from pathlib import Path

import pytest
import tomli_w

from sealbench.hosts import LocalHost
from sealbench.hosts.usage import process_tree
from sealbench.model.catalog import DATA
from sealbench.model.documents import read_toml
from sealbench.model.settings import load_settings
from sealbench.testbed.tool_rootfs import tool_obstacle
from support.cli import Outcome, start_runner, trials_in, write_workload

NGINX = """
daemon off; master_process off; user nobody nogroup; pid /tmp/pid; error_log stderr crit;
events {}
http {
    access_log off;
    client_body_temp_path /tmp/a; fastcgi_temp_path /tmp/b; proxy_temp_path /tmp/c;
    scgi_temp_path /tmp/d; uwsgi_temp_path /tmp/e;
    limit_req_zone $server_port zone=all:1m rate=%(rate)dr/s;
    server {
        listen 8080;%(tls)s
        location = /status { stub_status; }
        location = /1k { root /srv/www; %(rules)s }
    }
}
"""
TLS = """
        listen 8443 ssl;
        ssl_certificate /run/sealbench/tls.crt; ssl_certificate_key /run/sealbench/tls.key;"""


def needs(*tools):
    missing = [tool for tool in tools if tool_obstacle(tool, load_settings())]
    return pytest.mark.skipif(bool(missing), reason=f"not installed: {', '.join(missing)}")


def as_slow_variants(*tools):
    return [pytest.param(tool, marks=[needs(tool), pytest.mark.slow]) for tool in tools]


def _shipped(name):
    description = read_toml(DATA / "workloads" / name / "workload.toml")
    return {key: value for key, value in description.items() if key != "variants"}


def nginx_with(parent, name, rules="", rate=200, **scenarios):
    """NGINX with `rules` in its file's location. `limit_req zone=all` holds it to `rate`."""
    description = _shipped("nginx") | {"scenarios": scenarios}
    description["command"][-1] = "/etc/nginx.conf"
    description["root"]["files"] = {"/etc/nginx.conf": "nginx.conf"}
    description["tls_arguments"] = ["-c", "/etc/nginx.conf"]
    uses_tls = any(each["parameters"].get("tls") for each in scenarios.values())
    configuration = NGINX % {"rules": rules, "rate": rate, "tls": TLS if uses_tls else ""}
    return write_workload(parent, name, tomli_w.dumps(description), nginx_conf=configuration)


def redis_with(parent, name, *options, **scenarios):
    description = _shipped("redis") | {"scenarios": scenarios}
    description["command"] += options
    configuration = (DATA / "workloads" / "redis" / "redis.conf").read_text()
    return write_workload(parent, name, tomli_w.dumps(description), redis_conf=configuration)


def scenario(tool, **parameters):
    path = {} if "benchmark" in tool else {"path": "/1k"}
    return {"tool": tool, "parameters": {"duration": 1, "warmup": 0, "connections": 8} | path | parameters}


class LiveSweep:
    """One round on `native`. Signals go only to processes below the runner that this started."""

    def __init__(self, folder, *workloads, client="host", **plan):
        values = {"workloads": list(map(str, workloads)), "targets": "native", "rounds": 1, "client": client}
        (folder / "plan.toml").write_text(tomli_w.dumps(values | plan))
        self.out = folder / "results"
        self.runner = start_runner(["sweep", folder / "plan.toml", "--out", self.out])

    def __enter__(self):
        return self

    def __exit__(self, *failure):
        self.runner.terminate()
        self.runner.wait()

    def process(self, name, holding=""):
        """The id of the process called `name`, once there is one with `holding` in its arguments."""
        while self.runner.poll() is None:
            for task in process_tree(LocalHost(), self.runner.pid):
                if task.name == name[:15] and holding in _arguments(task.pid):
                    return task.pid
            time.sleep(0.05)
        raise AssertionError(f"{name} never ran: {self.runner.stderr.read()}")

    def freeze(self, name, seconds):
        pid = self.process(name)
        os.kill(pid, signal.SIGSTOP)
        time.sleep(seconds)
        os.kill(pid, signal.SIGCONT)

    def finish(self):
        """The outcome, and each workload's trial."""
        out, err = self.runner.communicate(timeout=1200)
        assert self.runner.returncode in (0, 1), err
        trials = {trial.workload: trial for trial in trials_in(self.out)}
        return Outcome(self.runner.returncode, out, err), trials


def _arguments(pid):
    try:
        return Path(f"/proc/{pid}/cmdline").read_text().replace("\0", " ")
    except OSError:
        return ""


def sweep(folder, *workloads, **plan):
    with LiveSweep(folder, *workloads, **plan) as live:
        return live.finish()


def measured(trial):
    return {measurement.scenario: measurement for measurement in trial.measurements}
