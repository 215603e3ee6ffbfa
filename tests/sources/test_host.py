import json
import os
import random
import re
import shutil
import sys

import pytest

from rackfit._amounts import node_pairs, node_usage, usage
from rackfit_server.sources.host import HostSource, Machine
from rackfit_server.sources.host.machine import Gauge
from rackfit_server.sources.host.rdma import find_rdma
from tests.sources.feeds import eventually, running
from tests.support.outside import corpus


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"{text}\n")


def plug(root, address, kind, vendor, device, **more):
    folder = root / "sys/bus/pci/devices" / address
    write(folder, {"class": f"0x{kind}00", "vendor": f"0x{vendor}", "device": f"0x{device}"} | more)
    return folder


def port(root, adapter, layer, state="4: ACTIVE", number=1):
    folder = root / f"sys/class/infiniband/{adapter}/ports/{number}"
    write(folder, {"link_layer": layer, "state": state})


@pytest.fixture
def root(tmp_path):
    thread = "processor\t: {}\nvendor_id\t: AuthenticAMD\nmodel name\t: EPYC\nphysical id\t: {}\n"
    files = {
        "proc/cpuinfo": "\n".join(thread.format(n, n // 3) for n in range(6)),
        "proc/meminfo": "MemTotal:  33554432 kB\nMemFree:  1024 kB\nMemAvailable:  25165824 kB",
        "proc/sys/kernel/hostname": "Rack-1",
    }
    write(tmp_path, files)
    return tmp_path


def test_a_plain_machine(root):
    node, detail = Machine(root).look()
    resources = node.resources
    assert node.name == detail.node == "rack-1"
    assert [(cpu.id, cpu.model, cpu.vcores) for cpu in resources.cpu.info] == [
        ("0", "EPYC", 3),
        ("1", "EPYC", 3),
    ]
    amounts = node_usage(node)
    assert amounts.cpu.free == 6000
    assert (amounts.memory.allocatable, amounts.memory.free) == (32 * 2**30, 23 * 2**30)
    assert amounts.ephemeral_storage.allocatable == shutil.disk_usage(root).total
    for pair in (*node_pairs(node), resources.volumes_attached, resources.volumes_mounted):
        assert all((pair.capacity.string, pair.allocatable.string, pair.allocated.string))


def test_gpus_are_told_from_other_devices(root):
    plug(root, "0000:00:02.0", "0300", "8086", "46a6")
    plug(root, "0000:03:00.0", "0300", "1a03", "2000")
    plug(root, "0000:05:00.0", "0680", "10de", "22a3")
    plug(root, "0000:06:00.0", "0300", "1002", "164e", mem_info_vram_total=2**29)
    plug(root, "0000:18:00.0", "0302", "10de", "2330")
    plug(root, "0000:18:00.4", "0302", "10de", "2330", physfn="")
    (plug(root, "0000:19:00.0", "0302", "10de", "2330") / "driver").symlink_to("../vfio-pci")
    plug(root, "0000:1a:00.0", "0302", "10de", "2330")
    plug(root, "0000:2b:00.0", "1200", "1002", "74a1")
    plug(root, "0000:3c:00.0", "0302", "10de", "fffe")
    files = {
        "proc/driver/nvidia/gpus/0000:18:00.0/information": (
            "Model: \t\t NVIDIA H100 80GB HBM3\nGPU UUID: \t GPU-1234\nGPU Excluded:\t No"
        ),
        "proc/driver/nvidia/gpus/0000:1a:00.0/information": "GPU UUID: GPU-??\nGPU Excluded: Yes",
        "usr/share/misc/pci.ids": "10de  NVIDIA\n\t0001  Old\n\tfffe  GZ100 [Z9 48GB]\n10df  Next",
    }
    write(root, files)
    node, detail = Machine(root).look()
    assert [(d.id, d.info.name, d.used_slots, d.unhealthy) for d in detail.devices] == [
        ("GPU-1234", "h100", 0, False),
        ("0000:19:00.0", "h100", 1, False),
        ("0000:1a:00.0", "h100", 0, True),
        ("0000:2b:00.0", "mi300x", 0, False),
        ("0000:3c:00.0", "z9", 0, False),
    ]
    assert detail.devices[0].product == "NVIDIA H100 80GB HBM3"
    assert (len(node.resources.gpu.info), node_usage(node).gpu.free) == (5, 3)


def test_rdma_is_the_largest_group_of_active_ports(root):
    port(root, "mlx5_0", "InfiniBand")
    port(root, "mlx5_1", "InfiniBand", "1: DOWN")
    port(root, "mlx5_2", "InfiniBand", "2: INIT")
    port(root, "bnxt_re0", "Ethernet")
    assert find_rdma(root) == (1, "infiniband", "mlx5")
    port(root, "mlx5_10", "Ethernet", number=2)
    node, _ = Machine(root).look()
    assert (node.capabilities.rdma_fabric, node_usage(node).rdma.free) == ("roce", 2)
    assert node.capabilities.nccl_hca_prefix == "bnxt_re,mlx5"


def test_a_gauge_is_steady_and_never_overstates_what_is_free():
    chance, gauge, total = random.Random(1), Gauge(), 3200
    assert len({str(gauge.pair(total, 1000 + chance.randint(0, 90))) for _ in range(200)}) == 1
    for _ in range(500):
        free = chance.randint(0, total)
        assert free - 300 <= usage(gauge.pair(total, free)).free <= free


async def test_the_source_follows_the_machine_and_admits_when_it_cannot(root):
    async with running(HostSource(root, "named", poll_seconds=0.01)) as feed:
        await eventually(lambda: "named" in feed.nodes)
        plug(root, "0000:18:00.0", "0302", "10de", "2330")
        await eventually(lambda: feed.details["named"].devices)
        (root / "proc/meminfo").unlink()
        await eventually(lambda: feed.losses)
        assert "meminfo" in feed.error


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux hosts can be read")
def test_this_machine():
    amounts = node_usage(Machine().look()[0])
    assert amounts.cpu.allocatable == os.cpu_count() * 1000
    assert amounts.memory.allocatable == os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    assert 0 < amounts.memory.allocated <= amounts.memory.allocatable


@pytest.mark.parametrize(
    ("sample", "cards"),
    [("a100", [("a100", "80Gi", "SXM4")] * 8), ("a10", [("a10", "24Gi", "PCIe")])],
)
def test_public_pci_listings(root, sample, cards):
    listing = corpus(f"inventory/lspci-{sample}.txt").read_text()
    for device in re.findall(r"^(\S+) .*?\[(\w{4})\]: .*\[(\w{4}):(\w{4})\]", listing, re.M):
        plug(root, *device)
    info = Machine(root).look()[0].resources.gpu.info
    assert [(card.name, card.memory_size, card.interface) for card in info] == cards


def test_a_public_h100_servers_adapters(root):
    files = json.loads(corpus("inventory/sysfs-infiniband-h100.json").read_text())
    write(root / "sys/class/infiniband", files)
    assert find_rdma(root) == (8, "infiniband", "mlx5")
