import json
import os
import random
import re
import shutil
import sys
import threading

import pynvml
import pytest

from rackfit_common.free.amounts import node_pairs, node_usage, usage
from rackfit_server.sources.host import HostSource, Machine
from rackfit_server.sources.host.machine import Gauge
from rackfit_server.sources.host.rdma import find_rdma
from tests.sources.feeds import eventually, running
from tests.sources.nvml import GIB, MIB, Gpu, install
from tests.support.outside import corpus


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"{text}\n")


def plug(root, address, kind, vendor, device, **more):
    folder = root / "sys/bus/pci/devices" / address
    write(folder, {"class": f"0x{kind}00", "vendor": f"0x{vendor}", "device": f"0x{device}"} | more)
    return folder


def port(root, adapter, layer, state="4: ACTIVE", number=1, rate=""):
    folder = root / f"sys/class/infiniband/{adapter}/ports/{number}"
    write(folder, {"link_layer": layer, "state": state, "rate": rate})


@pytest.fixture
def root(tmp_path, monkeypatch):
    install(monkeypatch, [], failure=pynvml.NVML_ERROR_LIBRARY_NOT_FOUND)
    monkeypatch.setattr("rackfit_server.sources.host.source._POLL_SECONDS", 0.01)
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
    plug(root, "0000:07:00.0", "0380", "1002", "15bf", mem_info_vram_total=2**33)
    plug(root, "0000:08:00.0", "0300", "1002", "515e")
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


def test_rdma_counts_only_active_ports(root):
    port(root, "mlx5_1", "InfiniBand", "1: DOWN")
    port(root, "mlx5_2", "InfiniBand", "2: INIT")
    port(root, "bnxt_re0", "Ethernet")
    port(root, "mlx5_10", "Ethernet", number=2)
    node, _ = Machine(root).look()
    assert (node.capabilities.rdma_fabric, node_usage(node).rdma.free) == ("roce", 2)
    assert node.capabilities.nccl_hca_prefix == "bnxt_re,mlx5"


@pytest.mark.parametrize(
    ("infiniband", "ethernet", "expected"),
    [
        ([""], ["", "", ""], (1, "infiniband", "ib")),
        ([200], [25] * 4, (1, "infiniband", "ib")),
        ([56], [100] * 2, (1, "infiniband", "ib")),
        ([200], [200] * 2, (1, "infiniband", "ib")),
        ([100] * 4, [400] * 8 + [25], (8, "roce", "=" + ",".join(f"eth_{n}:1" for n in range(8)))),
    ],
)
def test_management_ports_do_not_outvote_infiniband(root, infiniband, ethernet, expected):
    for name, layer, rates in [("ib", "InfiniBand", infiniband), ("eth", "Ethernet", ethernet)]:
        for index, rate in enumerate(rates):
            port(root, f"{name}_{index}", layer, rate=rate and f"{rate} Gb/sec (4X)")
    assert find_rdma(root) == expected


def test_a_gauge_is_steady_and_never_overstates_what_is_free():
    chance, gauge, total = random.Random(1), Gauge(), 3200
    assert len({str(gauge.pair(total, 1000 + chance.randint(0, 90))) for _ in range(200)}) == 1
    for _ in range(500):
        free = chance.randint(0, total)
        assert free - 300 <= usage(gauge.pair(total, free)).free <= free


async def test_the_source_follows_the_machine_and_admits_when_it_cannot(root):
    async with running(HostSource(Machine(root, "named"))) as feed:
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
    named = ",".join(f"mlx5_{number}:1" for number in (0, 1, 4, 5, 6, 7, 8, 9))
    assert find_rdma(root) == (8, "infiniband", f"={named}")


def test_nccl_is_given_no_port_of_another_fabric(root):
    port(root, "mlx5_0", "InfiniBand")
    port(root, "mlx5_1", "InfiniBand")
    port(root, "mlx5_2", "Ethernet", "1: DOWN")
    assert find_rdma(root).adapters == "mlx5"
    port(root, "mlx5_1", "Ethernet", number=2)
    port(root, "mlx5_10", "Ethernet")
    assert find_rdma(root).adapters == "=mlx5_0:1,mlx5_1:1"


def test_an_amd_card_is_in_use_when_it_holds_more_than_its_drivers_memory(root):
    for bus, used in enumerate([283 * MIB, 10 * GIB + 1]):
        memory = {"mem_info_vram_total": 192 * GIB, "mem_info_vram_used": used}
        plug(root, f"0000:0{bus}:00.0", "1200", "1002", "74a1", **memory)
    machine = Machine(root)
    node, detail = machine.look()
    assert [each.used_memory_bytes for each in detail.devices] == [0, 10 * GIB + 256 * MIB]
    assert (node_usage(node).gpu.free, machine.notes) == (1, [])


def states(root):
    devices = Machine(root).look()[1].devices
    return ["broken" if d.unhealthy else "busy" if d.used_slots else "free" for d in devices]


def test_nvml_finds_cards_with_no_pci_listing(root, monkeypatch):
    cards = [
        Gpu(bus=2, used=10 * GIB + MIB),
        Gpu(bus=1),
        Gpu(bus=3, Name="NVIDIA GeForce RTX 4060 Ti", total=16380 * MIB, PciInfo=None),
    ]
    driver = install(monkeypatch, cards)
    machine = Machine(root)
    node, detail = machine.look()
    assert [(d.id, d.info.name, d.info.memory_size) for d in detail.devices] == [
        ("GPU-3", "rtx4060ti", "16Gi"),
        ("GPU-1", "h100", "80Gi"),
        ("GPU-2", "h100", "80Gi"),
    ]
    assert [d.used_memory_bytes for d in detail.devices] == [0, 0, 10 * GIB + 256 * MIB]
    assert (node_usage(node).gpu.allocatable, node_usage(node).gpu.free) == (3, 2)
    assert (machine.notes, driver.open) == ([], 0)


def failing(name):
    return pynvml.NVMLError(getattr(pynvml, f"NVML_ERROR_{name}"))


@pytest.mark.parametrize(
    ("card", "state"),
    [
        ({"used": 15 * MIB}, "free"),
        ({"used": 500 * MIB}, "busy"),
        ({"used": 100 * MIB, "total": 15 * GIB}, "busy"),
        ({"used": 500 * MIB, "ComputeRunningProcesses": failing("NO_PERMISSION")}, "busy"),
        ({"ComputeRunningProcesses": failing("NO_PERMISSION")}, "free"),
        ({"ComputeRunningProcesses": pynvml.NVMLLibraryMismatchError()}, "free"),
        ({"ComputeRunningProcesses": ["a process"]}, "busy"),
        ({"old_driver": True}, "free"),
        ({"old_driver": True, "used": GIB}, "busy"),
        ({"ComputeMode": pynvml.NVML_COMPUTEMODE_PROHIBITED}, "busy"),
        ({"MemoryInfo": failing("NO_PERMISSION")}, "busy"),
        ({"MemoryInfo": failing("UNKNOWN")}, "busy"),
        ({"slices": []}, "busy"),
        ({"RemappedRows": (3, 1, 0, 0)}, "free"),
        ({"RemappedRows": (0, 1, 1, 0)}, "broken"),
        ({"RemappedRows": (0, 9, 0, 1)}, "broken"),
        ({"RetiredPagesPendingStatus": 1}, "broken"),
        ({"TotalEccErrors": 2}, "broken"),
        ({"recovery": pynvml.NVML_GPU_RECOVERY_ACTION_GPU_RESET}, "broken"),
        ({"MemoryInfo": failing("GPU_IS_LOST")}, "broken"),
        ({"Name": failing("GPU_IS_LOST")}, "broken"),
        ({"Name": failing("NO_PERMISSION")}, "busy"),
    ],
)
def test_a_cards_state_is_its_own(root, monkeypatch, card, state):
    for bus in (1, 2):
        plug(root, f"0000:0{bus}:00.0", "0302", "10de", "2330")
    install(monkeypatch, [Gpu(bus=1, **card), Gpu(bus=2)])
    assert states(root) == [state, "free"]


def test_mig_slices_stand_in_for_their_card(root, monkeypatch):
    plug(root, "0000:01:00.0", "0302", "10de", "2330")
    named = "NVIDIA H100 80GB HBM3 MIG 3g.40gb"
    slices = [
        Gpu(UUID="MIG-a", Name=named, total=40192 * MIB, used=44 * MIB),
        None,
        Gpu(UUID="MIG-b", total=9984 * MIB, used=GIB),
    ]
    install(monkeypatch, [Gpu(slices=slices, MemoryInfo=failing("NO_PERMISSION"))])
    devices = Machine(root).look()[1].devices
    assert [(d.id, d.info.name, d.resource_name, d.used_slots) for d in devices] == [
        ("MIG-a", "h100-mig-3g.40gb", "nvidia.com/mig-3g.40gb", 0),
        ("MIG-b", "h100-mig-1g.10gb", "nvidia.com/mig-1g.10gb", 1),
    ]
    install(monkeypatch, [Gpu(slices=slices, TotalEccErrors=1)])
    assert states(root) == ["broken"] * 2


def test_display_chips_and_integrated_gpus_are_left_out(root, monkeypatch):
    plug(root, "0000:01:00.0", "0300", "10de", "1fb0")
    plug(root, "0000:02:00.0", "0300", "10de", "ffff")
    cards = [
        Gpu(bus=1, Name="NVIDIA DGX Display", model=0x1FB0),
        Gpu(bus=2, Name="NVIDIA Thor", model=0xFFFF, MemoryInfo=failing("NOT_SUPPORTED")),
        Gpu(bus=3),
    ]
    install(monkeypatch, cards)
    assert [device.id for device in Machine(root).look()[1].devices] == ["GPU-3"]


@pytest.mark.parametrize(
    ("failure", "expected", "note"),
    [
        (None, ["free", "busy", "free"], "does not show"),
        (pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH, ["busy", "busy", "free"], "version mismatch"),
        (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, ["free"] * 3, "only through"),
    ],
)
def test_cards_that_nvml_does_not_show(root, monkeypatch, failure, expected, note):
    plug(root, "0000:01:00.0", "0302", "10de", "2330")
    plug(root, "0000:02:00.0", "0302", "10de", "2330")
    plug(root, "0000:03:00.0", "1200", "1002", "74a1")
    install(monkeypatch, [Gpu(bus=1)], failure)
    machine = Machine(root)
    machine.look()
    assert states(root) == expected
    assert note in machine.notes[0]


async def test_the_source_follows_a_card_and_is_lost_while_its_driver_hangs(root, monkeypatch):
    card, answering = Gpu(), threading.Event()
    install(monkeypatch, [card])
    monkeypatch.setattr("rackfit_server.sources.host.source._PATIENCE_SECONDS", 0.2)
    async with running(HostSource(Machine(root, "a"))) as feed:
        await eventually(lambda: feed.nodes and node_usage(feed.nodes["a"]).gpu.free == 1)
        card.used = GIB
        await eventually(lambda: node_usage(feed.nodes["a"]).gpu.free == 0)
        monkeypatch.setattr(pynvml, "nvmlInit", lambda: answering.wait(30))
        await eventually(lambda: "not answering" in feed.error)
        answering.set()
        await eventually(lambda: not feed.error)


def program(root, pid, name, *files):
    """Each file is a path, or a path and what the kernel says of its client."""
    write(root, {f"proc/{pid}/comm": name})
    (root / f"proc/{pid}/fd").mkdir()
    for number, file in enumerate(["/dev/null", *files]):
        path, _, client = file.partition(" ")
        (root / f"proc/{pid}/fd/{number}").symlink_to(path)
        write(root, {f"proc/{pid}/fdinfo/{number}": f"pos:\t0\n{client}"})


CUDA = ("python", "/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia-uvm", "/dev/nvidia0")
PERSISTENCE = ("nvidia-persiste", "/dev/nvidiactl", "/dev/nvidia0", "/dev/nvidia1")


@pytest.mark.parametrize(
    ("references", "programs", "expected"),
    [
        (None, [], "free free"),
        (0, [PERSISTENCE], "free free"),
        (2, [], "busy busy"),
        (2, [CUDA, PERSISTENCE], "free busy"),
        # A child inherits its parent's files, which must not pass for an unseen program's.
        (4, [CUDA, CUDA], "busy busy"),
        (0, [("Xorg", "/dev/nvidia1")], "busy free"),
    ],
)
def test_nvidia_cards_with_no_nvml(root, references, programs, expected):
    for bus, minor in (1, 1), (2, 0):
        plug(root, f"0000:0{bus}:00.0", "0302", "10de", "2330")
        information = f"proc/driver/nvidia/gpus/0000:0{bus}:00.0/information"
        write(root, {information: f"Device Minor: \t {minor}"})
    if references is not None:
        write(root, {"sys/module/nvidia_uvm/refcnt": references})
    for pid, each in enumerate(programs, 1):
        program(root, pid, *each)
    assert states(root) == expected.split()


CLIENT = "/dev/dri/renderD9 drm-client-id:\t3\ndrm-pdev:\t0000:02:00.0"
SOUND, AWAKE = {"consumer:pci:0000:09:00.0": ""}, {"power/runtime_status": "active"}


@pytest.mark.parametrize(("vendor", "driver"), [("8086", "xe"), ("10de", "nouveau")])
@pytest.mark.parametrize(
    ("references", "files", "first", "expected"),
    [
        (None, [], {}, "free free"),
        (0, [], AWAKE, "free free"),
        (1, [], {}, "busy busy"),
        (1, [CLIENT, CLIENT], {}, "free busy"),
        (2, [CLIENT, CLIENT], {}, "busy busy"),
        (1, ["/dev/dri/renderD1"], {}, "busy free"),
        (2, [], SOUND | {"graphics/fb0": ""}, "free free"),
        (2, [], SOUND, "busy busy"),
        (1, [], SOUND | AWAKE, "busy free"),
        (None, [], AWAKE, "busy free"),
        (None, [], AWAKE | {"power/control": "on"}, "free free"),
    ],
)
def test_cards_of_the_kernels_own_drivers(root, vendor, driver, references, files, first, expected):
    for bus, more in (1, first), (2, {}):
        more = more | {f"drm/renderD{bus}": ""}
        folder = plug(root, f"0000:0{bus}:00.0", "0300", vendor, "56c0", **more)
        (folder / "driver").symlink_to(f"../../drivers/{driver}")
    if references is not None:
        write(root / "sys/module" / driver, {"refcnt": references + 1, "holders/other": ""})
    program(root, 7, "ffmpeg", *files)
    assert states(root) == expected.split()
