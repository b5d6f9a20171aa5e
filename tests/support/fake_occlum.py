"""A stand-in for `occlum` and `copy_bom`. It is not Occlum: there is no library OS and no enclave.

It refuses the commands, flags and keys that the source of Occlum 0.30 and 0.31 refuses or ignores, leaves
files where Occlum does, and runs the program for real, as a Linux process confined to the image.
"""

import argparse
import ctypes
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

VERSION = "0.31.0"
_CLONE_NEWNS, _MS_BIND, _MS_REC, _MS_PRIVATE = 0x20000, 0x1000, 0x4000, 0x40000
_SIZE = re.compile(r"\d+[KMGT]?B")
_ID = {"high": str, "low": str}
# A key that ends in ? may be left out.
_MOUNT = {"type": re.compile("sefs|hostfs|ramfs|unionfs"), "target": re.compile("/.*"), "source?": str}
_MOUNT["options?"] = {"MAC?": str, "layers?": [_MOUNT], "temporary?": bool}
_CONFIGURATION = {
    "resource_limits": {
        **dict.fromkeys(("kernel_space_heap_size", "kernel_space_stack_size", "user_space_size"), _SIZE),
        **dict.fromkeys(("kernel_space_heap_max_size?", "user_space_max_size?"), _SIZE),
        "max_num_of_threads": int,
        "init_num_of_threads?": int,
    },
    "process": dict.fromkeys(("default_stack_size", "default_heap_size", "default_mmap_size"), _SIZE),
    "entry_points": [re.compile("/.*")],
    "env": {"default": [re.compile(r"(?s)\w+=.*")], "untrusted": [str]},
    "metadata": {
        "product_id": int,
        "version_number": int,
        "debuggable": bool,
        "enable_kss": bool,
        "family_id": _ID,
        "ext_prod_id": _ID,
    },
    "feature": {"amx?": int, "pkru?": int, "enable_edmm?": bool, "enable_posix_shm?": bool},
    "mount": [_MOUNT],
}
_COPY = {"from": re.compile(r"[^$]+"), "files": [{"name": re.compile(r"[^$]+"), "autodep": bool}]}
_BOM = {"includes?": [str], "targets?": [{"target": str, "mkdirs?": [str], "copy?": [_COPY]}]}


def install(home, glibc_files, version=VERSION):
    """Lay the stand-in out as Occlum's packages are, and give the folder for PATH."""
    folders = [home / name for name in ("build/bin", "build/lib", "include", "etc/template", "glibc/lib")]
    programs, libraries, include, templates, glibc = folders
    for folder in folders:
        folder.mkdir(parents=True)
    scripts = dict.fromkeys(("occlum", "copy_bom"), f"#!{sys.executable} -S\n{Path(__file__).read_text()}")
    # Only Occlum's real tools call these.
    scripts |= {
        name: "#!/bin/false\n" for name in ("jq", "make", "objcopy", "rsync") if not shutil.which(name)
    }
    for name, text in scripts.items():
        (programs / name).write_text(text)
        (programs / name).chmod(0o755)
    for suffix in ("", "_sim"):
        shutil.copyfile("/bin/true", libraries / f"libocclum-libos{suffix}.so.{version}")
    numbers = zip(("MAJOR", "MINOR", "PATCH"), version.split("."), strict=True)
    header = "".join(f"#define OCCLUM_{part}_VERSION    {number}\n" for part, number in numbers)
    (include / "occlum_version.h").write_text(header)
    folders = ["bin", "dev", "etc", "host", "lib", "lib64", "opt", "proc", "root", "sys", "tmp"]
    (templates / "base.yaml").write_text(json.dumps({"targets": [{"target": "/", "mkdirs": folders}]}))
    for name, data in glibc_files.items():
        (glibc / name).write_bytes(data)
        (glibc / name).chmod(0o755)
    return programs


def _require(condition, message):
    if not condition:
        sys.exit(f"Error: {message}")


def _check(value, shape, where):
    if isinstance(shape, dict):
        known = {key.rstrip("?"): inner for key, inner in shape.items()}
        needed = {key for key in shape if not key.endswith("?")}
        _require(needed <= value.keys() <= known.keys(), f"{where} has the keys {sorted(value)}")
        for key, inner in value.items():
            _check(inner, known[key], f"{where}.{key}")
    elif isinstance(shape, list):
        _check(value, list, where)
        for inner in value:
            _check(inner, shape[0], where)
    else:
        fits = shape.fullmatch(value) if isinstance(shape, re.Pattern) else type(value) is shape
        _require(fits, f"{where} is {value!r}")


def _read(name, shape):
    content = json.loads(Path(name).read_bytes())
    _check(content, shape, name)
    return content


def _parse(arguments, **flags):
    parser = argparse.ArgumentParser(allow_abbrev=False)
    for name, options in flags.items():
        parser.add_argument(f"--{name.replace('_', '-')}", **options)
    return parser.parse_args(arguments)


def copy_bom(home, *arguments):
    options = _parse(
        arguments, file={"required": True}, root={"required": True}, include_dir={"default": "."}
    )
    image, bom = Path(options.root), _read(options.file, _BOM)
    _require(not image.exists(), "the image is not empty")
    included = [_read(Path(options.include_dir, name), _BOM) for name in bom.get("includes", [])]
    for target in (target for each in (bom, *included) for target in each["targets"]):
        folder = image / target["target"].lstrip("/")
        for name in (".", *target.get("mkdirs", [])):
            (folder / name).mkdir(parents=True, exist_ok=True)
        for source in target.get("copy", []):
            for file in source["files"]:
                _require(not file["autodep"], "this would bring in the machine's own libraries")
                shutil.copy(image.parent / source["from"] / file["name"], folder)


def new(home, path):
    _require(not Path(path).exists(), f'destination "{path}" already exists')
    _require(re.fullmatch(r"[\w./-]+", path), "Occlum does not quote the instance's path")
    for name in ("image/lib/libc.so", "initfs/bin/init"):
        Path(path, name).parent.mkdir(parents=True)
        shutil.copyfile("/bin/true", Path(path, name))
    Path(path, "Occlum.json").write_text("{}")
    Path(path, ".__occlum_status").write_text("initialized\n")


def build(home, *arguments):
    _require(Path(".__occlum_status").exists(), "the current working directory is not initialized")
    flags = {"sgx_mode": {"choices": ["HW", "SIM"], "default": "HW"}, "enable_edmm": {"choices": ["Y", "N"]}}
    options = _parse(arguments, sign_key={"required": True}, **flags)
    _require(re.fullmatch(r"[\w./-]+", options.sign_key), "Occlum does not quote the key's path")
    _require("PRIVATE KEY" in Path(options.sign_key).read_text(), "invalid signing key")
    # As in Occlum, `--sgx-mode HW` sets nothing, so that the environment wins.
    sourced = home / "sgxsdk-tools/environment"
    inherited = (
        "SIM" if sourced.exists() and "SGX_MODE=SIM" in sourced.read_text() else os.environ.get("SGX_MODE")
    )
    mode = "SIM" if "SIM" in (options.sgx_mode, inherited) else "HW"
    layers = _read("Occlum.json", _CONFIGURATION)["mount"][0]["options"]["layers"]
    _require(["MAC" in layer.get("options", {}) for layer in layers] == [True, False], "invalid root layers")
    shutil.copytree("image", "build/mount/__ROOT")
    for folder in ("build/bin", "build/lib", "run/mount/__ROOT"):
        Path(folder).mkdir(parents=True)
    Path("build/bin/occlum-run").symlink_to(home / "build/bin/occlum-run")
    (library,) = (home / "build/lib").glob(f"libocclum-libos{'_sim' if mode == 'SIM' else ''}.so.*")
    shutil.copy(library, "build/lib")
    shutil.copy(library, "build/lib/libocclum-libos.signed.so")
    shutil.copy("Occlum.json", "build/.Occlum_sys.json.protected")
    Path("build/mrenclave").write_text(hashlib.sha256(Path("Occlum.json").read_bytes()).hexdigest())
    Path("build/mrsigner").write_text(hashlib.sha256(Path(options.sign_key).read_bytes()).hexdigest())
    Path(".sgx_mode").write_text(f"{mode}\n")


def print_identity(home, name):
    _require(name in ("mrenclave", "mrsigner"), "No valid info name provided")
    print(Path("build", name).read_text())


def _fail_in_pal(message):
    sys.exit(f"[ERROR] occlum-pal: {message} (line 1, file stand-in)")


def _enter(image, mounts):
    libc = ctypes.CDLL(None, use_errno=True)

    def mount(source, target, kind, flags=0):
        done = libc.mount(os.fsencode(source), os.fsencode(target), kind, ctypes.c_ulong(flags), None)
        _require(done == 0, f"cannot mount {target}: {os.strerror(ctypes.get_errno())}")

    _require(libc.unshare(_CLONE_NEWNS) == 0, "cannot make a mount namespace")
    mount("none", "/", None, _MS_REC | _MS_PRIVATE)
    mount("proc", image / "proc", b"proc")
    for device in ("dev/null", "dev/urandom"):
        (image / device).touch()
        mount(f"/{device}", image / device, None, _MS_BIND)
    for each in mounts:
        host = (each["source"], None, _MS_BIND) if each["type"] == "hostfs" else ("tmpfs", b"tmpfs", 0)
        mount(host[0], image / each["target"].lstrip("/"), *host[1:])
    os.chroot(image)
    os.chdir("/")


def run(home, program, *arguments):
    _require(Path(".__occlum_status").exists() and Path("run/mount/__ROOT").is_dir(), "not built yet")
    _require(Path("build/lib/libocclum-libos.signed.so").is_file(), "there is no enclave")
    config = _read("build/.Occlum_sys.json.protected", _CONFIGURATION)
    image, upper = (Path(layer["source"]) for layer in config["mount"][0]["options"]["layers"])
    _require(not any(upper.iterdir()), "an earlier run has left its files here")
    for written in (Path(".__occlum_status"), upper / "metadata", image / "etc/hosts"):
        written.write_text("127.0.0.1 localhost\n")
    if Path(".sgx_mode").read_text() == "HW\n":
        _fail_in_pal("Failed to create enclave with error code 0x2006: Invalid SGX device.")
    if not any(Path(program).is_relative_to(entry) for entry in config["entry_points"]):
        _fail_in_pal("occlum_ecall_new_process returns EACCES")
    _enter(image, config["mount"][1:])
    if not Path(program).is_file():
        _fail_in_pal("occlum_ecall_new_process returns ENOENT")
    if b"/lib64/ld-linux" not in Path(program).read_bytes()[:4096]:
        _fail_in_pal("occlum_ecall_new_process returns EINVAL")
    # Intel's simulation writes every page of the enclave.
    _enclave = b"\1" * (int(config["resource_limits"]["user_space_size"].removesuffix("MB")) << 20)
    variables = dict(each.split("=", 1) for each in config["env"]["default"])
    sys.exit(subprocess.call([Path(program).name, *arguments], executable=program, env=variables))


def main(script, *arguments):
    home = Path(script).parents[2]
    name, *rest = ("copy_bom", *arguments) if Path(script).name == "copy_bom" else arguments
    with (home / "calls").open("a") as calls:
        print(name, file=calls)
    {"copy_bom": copy_bom, "new": new, "build": build, "print": print_identity, "run": run}[name](home, *rest)


if __name__ == "__main__":
    main(*sys.argv)
