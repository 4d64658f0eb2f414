"""A guest's kernel and root file system, from Debian's packages."""

import lzma
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from epic.support import native
from tests.support.common import compile_text

HERE = Path(__file__).parent
MODULES = ("virtio_pci", "virtio_net", "virtio_console", "crc32_generic", "rdma_rxe", "9pnet_virtio", "9p")


def _run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
    assert not done.returncode, done.stdout + done.stderr
    return done.stdout


def kernel():
    """Downloaded and unpacked, not installed. It is the generic one, since the cloud kernel lacks Soft-RoCE."""
    package = re.search(r"Depends: (linux-image-\S+)", _run("apt-cache", "depends", "linux-image-amd64"))[1]

    def build(output):
        with tempfile.TemporaryDirectory() as scratch:
            _run("apt-get", "download", package, cwd=scratch)
            _run("dpkg-deb", "--extract", *Path(scratch).glob("*.deb"), scratch)
            (packed,) = Path(scratch).glob("boot/vmlinuz-*")
            (output / "vmlinux").write_bytes(_unpacked(packed.read_bytes()))
            _copy_modules(Path(scratch), output / "modules")

    return native.cached("guest-kernel", [package, *MODULES], build)


def _unpacked(vmlinuz):
    """An emulated processor would take seconds over this at every boot."""
    start = vmlinuz.find(b"\xfd7zXZ\0\0")
    return vmlinuz if start < 0 else lzma.LZMADecompressor().decompress(vmlinuz[start:])


def _copy_modules(package, directory):
    """Numbered so that each comes after those it needs."""
    paths = {path.name.split(".")[0].replace("-", "_"): path for path in package.rglob("*.ko*")}
    loaded = {}

    def load(name):
        if name in paths and name not in loaded:  # The rest are built in.
            code = paths[name].read_bytes()
            code = lzma.decompress(code) if paths[name].suffix == ".xz" else code
            for needed in re.search(rb"\0depends=([^\0]*)", code)[1].decode().split(","):
                load(needed.replace("-", "_"))
            loaded[name] = code

    for name in MODULES:
        load(name)
    directory.mkdir()
    for number, (name, code) in enumerate(loaded.items()):
        (directory / f"{number:02}-{name}.ko").write_bytes(code)


def root_file_system():
    """The rank is built as a user would build it, by a bundle's Makefile."""
    modules, bundle = kernel() / "modules", compile_text("group g = 2 ranks\ncollective b = barrier over g\n")

    def build(output):
        with tempfile.TemporaryDirectory() as scratch:
            host, root = Path(scratch, "host"), Path(scratch, "root")
            bundle.write(scratch)
            shutil.copytree(modules, root / "modules")
            for name in ("bin", "dev", "proc", "sys"):
                (root / name).mkdir()
            _run("make", "-j2", "-C", host, "verbs")
            flags = ["-Wall", "-Wextra", "-Werror", "-Iruntime", "-Iverbs", "-pthread", "-o", root / "bin/rank"]
            _run("cc", *flags, HERE / "rank.c", "libepicverbs.a", "libepicshim.a", "-libverbs", "-lm", cwd=host)
            _add_programs(root)
            names = "\n".join(str(path.relative_to(root)) for path in sorted(root.rglob("*")))
            _run("busybox", "cpio", "-o", "-H", "newc", "-F", output / "root.cpio", input=names, cwd=root)

    inputs = [str(modules), *bundle.files.values(), HERE / "rank.c", HERE / "init.sh", Path(__file__)]
    return native.cached("guest-root", inputs, build) / "root.cpio"


def _add_programs(root):
    shutil.copy(HERE / "init.sh", root / "init")
    (root / "init").chmod(0o755)
    for tool in ("busybox", "rdma"):
        shutil.copy(shutil.which(tool), root / "bin")
    providers = list(Path("/usr/lib").glob("*/libibverbs/librxe-*.so"))
    assert providers, "apt install ibverbs-providers"
    linked = subprocess.run(["ldd", *(root / "bin").iterdir(), *providers], capture_output=True, text=True).stdout
    for path in map(Path, {*re.findall(r"(/\S+) \(0x", linked), *providers, "/etc/libibverbs.d/rxe.driver"}):
        (root / path.parent.relative_to("/")).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, root / path.relative_to("/"))
