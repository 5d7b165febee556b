"""The lab itself: other tests mean little unless its nodes are really apart."""

import os
import signal
import subprocess
import sys

import pytest

from tests.lab.support.lab import CHECKOUT, Lab
from tests.lab.support.needs import require
from tests.lab.support.nvml import HUNG, LOST, UNSUPPORTED, Gpu
from tests.lab.support.processes import read_processes
from tests.lab.support.smi import AmdGpu, Npu
from tests.lab.support.sshd import Sshd, loopback_addresses
from tests.lab.support.waiting import wait_until


def ssh(lab, name, command):
    return lab.hub_run(["ssh", "-F", lab.ssh_config, "-oBatchMode=yes", name, command])


def dial(address, seconds=60):
    """Bash that exits 0 if sshd answers at `address`, and 124 if nothing at all does."""
    return f"timeout {seconds} bash -c 'read < /dev/tcp/{address}/22'"


def nvml(lab, expression):
    start = "from pynvml import *; nvmlInit(); card = nvmlDeviceGetHandleByIndex"
    return f"{lab.setup}; python -c '{start}; print({expression})'"


def test_each_node_has_its_own_name_nic_and_no_way_out(lab3):
    assert len({node.nic for node in lab3.nodes}) == 3
    for node in lab3.nodes:
        said = ssh(lab3, node.name, "hostname; hostname -i; pwd; ls /sys/class/net; ip route show default")
        assert said.check().stdout.split() == [node.name, "127.0.1.1", node.home, node.nic, "lo"]


def test_files_and_processes_belong_to_one_node(lab):
    for path in ("~/mark", "/tmp/mark", "/dev/shm/mark", f"{lab.n1.data}/mark"):
        lab.n1.write(path, "here")
        assert ssh(lab, "n1", f"cat {path}").stdout == "here"
        assert not lab.n2.path(path).exists()
    pid = lab.n1.spawn("sleep 600")
    wait_until(lambda: [each.pid for each in lab.n1.processes() if each.command == "sleep 600"] == [pid])
    assert lab.n2.processes() == []
    lab.n1.signal(pid, signal.SIGTERM)
    wait_until(lambda: not lab.n1.processes())


def test_a_process_can_be_another_users(lab):
    pid = lab.n1.spawn("sleep 600", user="other")
    assert lab.n1.run(f"stat -c %U /proc/{pid}").stdout == "other\n"


def test_nodes_reach_each_other_but_cannot_log_in(lab):
    refused = lab.n1.run("ssh -oBatchMode=yes -oStrictHostKeyChecking=no n2 true", check=False)
    assert "Permission denied" in refused.stderr


def test_the_checkout_and_named_folders_are_visible_and_setup_finds_this_python(make_lab, tmp_path):
    lab = make_lab(1, visible=[tmp_path])
    (tmp_path / "mark").touch()
    lab.n1.run(f"test -f {tmp_path}/mark && test -f {CHECKOUT}/pyproject.toml")
    prefix = "python3 -c 'import sys; print(sys.prefix)'"
    assert ssh(lab, "n1", prefix).stdout == "/usr\n"
    assert ssh(lab, "n1", f"{lab.setup}; {prefix}").stdout == f"{sys.prefix}\n"


def test_a_cut_is_silent_and_heals(lab):
    with lab.n2.cut():
        assert lab.n1.run(dial("n2", 1), check=False).returncode == 124
    with lab.cut_console():
        assert lab.hub_run(["bash", "-c", dial("n2", 1)]).returncode == 124
        lab.n1.run(dial("n2"))
    ssh(lab, "n2", "true").check()


def test_dropping_connections_spares_the_listener(lab):
    lab.hub_run(["bash", "-c", f"ssh -F {lab.ssh_config} n1 sleep 600 &> /dev/null &"])
    wait_until(lambda: lab.n1.processes("sleep 600"))
    lab.n1.drop_ssh_connections()
    wait_until(lambda: not lab.machine().processes())
    ssh(lab, "n1", "true").check()


def test_a_reboot_keeps_only_the_disk(lab):
    boot_id = lab.n1.read("/proc/sys/kernel/random/boot_id")
    lab.n1.run("touch ~/kept /tmp/lost")
    lab.n1.spawn("sleep 600")
    lab.n1.reboot()
    assert lab.n1.processes() == []
    said = ssh(lab, "n1", "test -f kept && test ! -f /tmp/lost && cat /proc/sys/kernel/random/boot_id")
    assert said.check().stdout != boot_id


def test_a_small_disk_fills_and_second_nics_connect(lab):
    lab.n1.mount_tmpfs("~/small", "64k")
    assert "No space left" in lab.n1.run("head -c 1M /dev/zero > small/file", check=False).stderr
    lab.n1.add_nic("ib0")
    lab.n1.run(dial(lab.n2.add_nic("ib1")))


def test_closing_ends_detached_processes():
    require("sshd", "namespaces")
    command = f"sleep 600.{os.getpid()}"

    def survivors():
        return [process for process in read_processes() if process.command == command]

    with Lab(1) as lab:
        lab.n1.spawn(command)
        lab.hub_run(["bash", "-c", f"setsid {command} &> /dev/null &"], machine="b")
        wait_until(lambda: len(survivors()) == 2)
        assert lab.machine("a").processes() == []
    assert not survivors()
    assert not lab.folder.exists()


def test_one_server_answers_on_many_loopback_addresses():
    require("sshd")
    with Sshd(loopback_addresses(40)) as sshd:
        said = subprocess.check_output(["ssh", "-F", sshd.ssh_config, "n40", "echo $SSH_CONNECTION $HOME"])
        assert said.decode().split()[2:] == [sshd.addresses[-1], str(sshd.port), str(sshd.home)]


def test_pynvml_reads_the_stand_in(lab):
    lab.n1.set_nvidia(Gpu(), Gpu(memory_used_mib=3, processes={7: 2, 8: None}))
    readings = (
        "nvmlDeviceGetCount(), nvmlDeviceGetMemoryInfo(card(1), nvmlMemory_v2).used >> 20,"
        "[(each.pid, each.usedGpuMemory) for each in nvmlDeviceGetComputeRunningProcesses(card(1))]"
    )
    assert ssh(lab, "n1", nvml(lab, readings)).check().stdout == "2 3 [(7, 2097152), (8, None)]\n"
    assert "LibraryNotFound" in ssh(lab, "n2", nvml(lab, readings)).stderr


@pytest.mark.parametrize(
    ("card", "without", "error"),
    [
        (Gpu(faults={"power": UNSUPPORTED}), [], "NotSupported"),
        (Gpu(faults={"*": LOST}), [], "GpuIsLost"),
        (Gpu(), ["nvmlDeviceGetPowerUsage"], "FunctionNotFound"),
    ],
)
def test_an_nvml_call_can_fail(lab, card, without, error):
    lab.n1.set_nvidia(card, without=without)
    assert error in lab.n1.run(nvml(lab, "nvmlDeviceGetPowerUsage(card(0))"), check=False).stderr


def test_a_hung_nvml_call_returns_the_reading_that_ends_the_hang(lab):
    lab.n1.set_nvidia(Gpu(faults={"power": HUNG}))
    lab.n1.spawn(nvml(lab, 'open("asking", "w") and nvmlDeviceGetPowerUsage(card(0))') + " > answer")
    wait_until(lab.n1.path("asking").exists)
    lab.n1.set_nvidia(Gpu(power_w=250))
    assert wait_until(lambda: lab.n1.read("answer").strip()) == "250000"


def test_vendor_tools_are_on_the_path(lab):
    lab.n1.set_ascend(Npu(), Npu(link="DOWN", processes={4321: 900}), npu_ids=[5, 7])
    said = ssh(lab, "n1", "npu-smi info && npu-smi info -m && hccn_tool -i 1 -link -g").check().stdout
    assert all(part in said for part in ("found in NPU 5", "| 4321 ", "Chip Logic ID", "status: DOWN"))
    lab.n2.set_amd(AmdGpu(util_percent=80))
    assert ssh(lab, "n2", "rocm-smi --showuse --json").json["card0"]["GPU use (%)"] == "80"
