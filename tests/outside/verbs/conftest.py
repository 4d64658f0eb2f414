import pytest

from tests.support.common import need, need_mininet
from tests.support.verbs.image import kernel, root_file_system


@pytest.fixture(scope="session")
def image():
    need_mininet()
    need(tools=("qemu-system-x86_64", "busybox", "rdma", "apt-get", "make"))
    return kernel() / "vmlinux", root_file_system()
