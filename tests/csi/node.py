#!/usr/bin/python3
"""The node's calls, with real devices and mounts. It runs in the lab's guest."""
import os
import signal
import stat

import client
from client import block, mounted
from rig import MIB, Controller, Host, Pool, Process, Server, Target
from rig import main, refused, run, static_volume, wait_until


class Node(Server):
    service = "Node"

    def __init__(self, name, controller):
        self.host, self.controller = Host(name), controller
        os.mkdir(f"{name}/bin")
        environment = dict(self.host.environment)
        environment["PATH"] = os.path.abspath(f"{name}/bin") + ":" + environment["PATH"]
        super().__init__(name, ["--node", name], environment)


class Use:
    """One volume on one node, as a kubelet sees it."""

    def __init__(self, node, volume, capability, secrets=None):
        self.node, self.volume, self.capability, self.secrets = node, volume, capability, secrets
        self.id = volume["volume_id"]
        self.staging = os.path.abspath(f"{node.host.name}/stage {self.id.replace('/', '-')}")
        os.makedirs(self.staging, exist_ok=True)
        self.context = node.controller.publish(volume, node.host.name, capability, secrets)

    def stage(self, capability=None):
        self.node(
            "NodeStageVolume",
            volume_id=self.id,
            publish_context=self.context,
            staging_target_path=self.staging,
            volume_capability=capability or self.capability,
            volume_context=self.volume["volume_context"],
            secrets=self.secrets,
        )
        return self

    def publish(self, pod="pod", readonly=False, capability=None):
        path = f"{self.staging}.{pod}"
        self.node(
            "NodePublishVolume",
            volume_id=self.id,
            staging_target_path=self.staging,
            target_path=path,
            volume_capability=capability or self.capability,
            readonly=readonly,
        )
        return path

    def stats(self, path):
        return self.node("NodeGetVolumeStats", volume_id=self.id, volume_path=path)

    def grow(self, path, size):
        wanted = dict(volume_id=self.id, capacity_range={"required_bytes": size})
        self.node.controller("ControllerExpandVolume", **wanted, secrets=self.secrets)
        assert self.node("NodeExpandVolume", **wanted, volume_path=path)["capacity_bytes"] == size

    def unpublish(self, *paths):
        for path in paths * 2:
            self.node("NodeUnpublishVolume", volume_id=self.id, target_path=path)
            assert not os.path.lexists(path)

    def unstage(self):
        for _ in range(2):
            self.node("NodeUnstageVolume", volume_id=self.id, staging_target_path=self.staging)
        assert os.listdir(self.staging) == [] and not os.path.ismount(self.staging)

    def end(self, *paths):
        self.unpublish(*paths)
        self.unstage()
        self.node.controller.unpublish(self.volume, self.node.host.name, self.secrets)


def write(path, data, offset=0):
    fd = os.open(path, os.O_WRONLY | os.O_CREAT)
    try:
        os.pwrite(fd, data, offset)
        os.fsync(fd)
    finally:
        os.close(fd)


def can_write(path):
    try:
        write(path, b"late")
    except OSError:
        return False
    return True


def read(path, length=-1):
    with open(path, "rb") as file:
        return file.read(length)


def total_bytes(use, path):
    return use.stats(path)["usage"][0]["total"]


def assert_nothing_is_left(node):
    assert node.host.volumes() == []
    assert os.path.abspath(node.host.name) not in read("/proc/self/mountinfo").decode()


def filesystem_life(fs_type, directory):
    with open("secret", "w") as file:
        file.write("hunter2hunter2")
    pool = Pool("--chap-user", "k8s", "--chap-secret-file", "secret", directory=directory)
    controller, secrets = Controller(pool=pool.backend), {"chap-user": "k8s"}
    secrets["chap-secret"] = "hunter2hunter2"
    node, capability = Node("a", controller), mounted(fs_type=fs_type, flags=["noatime"])
    volume = controller.create("db", 300 * MIB, capability, **{"limit-iops": "90000"})
    use = Use(node, volume, capability, secrets)
    with refused("FAILED_PRECONDITION", "not staged"):
        use.publish()
    use.stage().stage()
    with refused("ALREADY_EXISTS"):
        use.stage(block())
    (status,) = node.host.volumes()
    assert status["strict_fencing"] and status["options"]["limit-iops"] == 90000
    path = use.publish()
    assert use.publish() == path and "noatime" in run("findmnt", "-no", "OPTIONS", path)
    write(f"{path}/file", b"first")
    reader = use.publish("reader", readonly=True)
    assert read(f"{reader}/file") == b"first" and not can_write(f"{reader}/file")
    with refused("ALREADY_EXISTS"):
        use.publish("reader")
    with refused("FAILED_PRECONDITION", "no second path"):
        use.publish("single", capability=mounted(client.SINGLE_NODE_SINGLE_WRITER))
    with refused("FAILED_PRECONDITION", "still in use"):
        use.unstage()
    with refused("NOT_FOUND"):
        use.stats("some/path")
    assert not use.stats(path)["volume_condition"]["abnormal"]

    node.replace()
    before = total_bytes(use, path)
    use.grow(reader, 400 * MIB)
    assert total_bytes(use, path) > before + 80 * MIB

    taking = dict(method="CreateSnapshot", name="monday", source_volume_id=use.id)
    snapshot = controller(**taking)["snapshot"]
    write(f"{path}/file", b"later")
    assert controller(**taking)["snapshot"] == snapshot and snapshot["ready_to_use"]
    from_snapshot = {"snapshot": {"snapshot_id": snapshot["snapshot_id"]}}
    restored = controller.create("restored", 500 * MIB, capability, source=from_snapshot)
    clone = controller.create("clone", 0, capability, source={"volume": {"volume_id": use.id}})
    with refused("ALREADY_EXISTS"):
        controller.create("clone", 0, capability, source=from_snapshot)
    with refused("OUT_OF_RANGE"):
        controller.create("small", MIB, capability, limit=MIB, source=from_snapshot)
    with refused("ALREADY_EXISTS"):
        controller(**{**taking, "source_volume_id": clone["volume_id"]})
    for query, count in [
        ({}, 1),
        ({"source_volume_id": clone["volume_id"]}, 0),
        ({"snapshot_id": snapshot["snapshot_id"]}, 1),
        ({"snapshot_id": "none"}, 0),
    ]:
        assert len(controller("ListSnapshots", **query)["entries"]) == count
    for _ in range(2):
        controller("DeleteSnapshot", snapshot_id=snapshot["snapshot_id"])
    for copy, data, least in (restored, b"first", before + 160 * MIB), (clone, b"later", before):
        other = Use(node, copy, capability, secrets).stage()
        assert read(f"{other.staging}/file") == data and total_bytes(other, other.staging) > least
        other.end()
    use.end(path, reader)

    readers = Use(node, volume, mounted(client.MULTI_NODE_READER_ONLY), secrets).stage()
    path = readers.publish()
    assert read(f"{path}/file") == b"later" and not can_write(f"{path}/file")
    assert not readers.stats(path)["volume_condition"]["abnormal"]
    readers.end(path)
    assert_nothing_is_left(node)
    assert "hunter" not in node.messages() + controller.messages() + node.host.daemon.messages()


def raw_life(frontend):
    controller = Controller(pool=Pool().backend)
    node = Node("a", controller)
    use = Use(node, controller.create("raw", 8 * MIB, block(), frontend=frontend), block()).stage()
    path = use.publish()
    assert stat.S_ISBLK(os.stat(path).st_mode) and read(path, 4096) == bytes(4096)
    write(path, b"first")
    with refused("ALREADY_EXISTS", "raw"):
        use.stage(mounted())
    with refused("FAILED_PRECONDITION", "cannot be both"):
        use.publish("reader", readonly=True)
    if frontend == "nbd":
        use.grow(path, 16 * MIB)
        assert total_bytes(use, path) == 16 * MIB == len(read(path))

    # Nothing has it open, yet the path must lead to this disk after the daemon's pod is replaced.
    node.host.daemon.process.terminate()
    assert node.host.daemon.process.wait() == 0
    node.host.daemon.start()
    wait_until(lambda: os.path.exists("a/runtime/control.sock"))
    assert read(path, 5) == b"first"
    use.unpublish(path)
    reader = use.publish("reader", readonly=True)
    assert read(reader, 5) == b"first" and not can_write(reader)

    # A privileged pod has a node for every device.
    device = os.stat(reader).st_rdev
    script = f"mount -t tmpfs pod /dev && mknod /dev/disk b {os.major(device)} {os.minor(device)}"
    Process("pod", ["unshare", "-m", "sh", "-c", f"{script} && touch made && exec sleep 300"])
    wait_until(lambda: os.path.exists("made"))
    use.end(reader)
    assert_nothing_is_left(node)


def static_node(*disks):
    target = Target("target", *disks)
    return Node("a", Controller(array={"target": target.url, "login": {"rdma": "soft"}}))


def formats_only_what_is_blank():
    for name in "used.img", "ext4.img", "xfs.img":
        write(name, b"\0", 300 * MIB - 1)
    write("used.img", b"data", 77 * MIB + 12345)
    device = run("losetup", "--find", "--show", "used.img")
    node = static_node("used.img", "ext4.img", "xfs.img", device)
    run("losetup", "--detach", device)
    with refused("FAILED_PRECONDITION", "unknown kind at byte"):
        Use(node, static_volume("array/0"), mounted()).stage()
    assert_nothing_is_left(node)
    # The target has nowhere to store a block device's reservation.
    with refused("FAILED_PRECONDITION", "APTPL.*best-effort"):
        Use(node, static_volume("array/3"), block()).stage()
    assert_nothing_is_left(node)

    # Each mkfs gets as far as its last step, and the driver dies.
    for lun, fs_type, offset, byte in (1, "ext4", 1080, r"\0"), (2, "xfs", 126, r"\1"):
        mkfs = f"a/bin/mkfs.{fs_type}"
        write(
            mkfs,
            f"""#!/bin/bash
            rm {mkfs} && hash -r && mkfs.{fs_type} "$@"
            printf '{byte}' | dd of="${{@: -1}}" bs=1 seek={offset} conv=fsync
            kill -KILL $PPID""".encode(),
        )
        os.chmod(mkfs, 0o755)
        use = Use(node, static_volume(f"array/{lun}"), mounted(fs_type=fs_type))
        with refused("UNAVAILABLE"):
            use.stage()
        node.replace()
        write(f"{use.stage().staging}/file", b"kept")
        use.unstage()

    # The same bytes, once the filesystem has been used, are damage.
    write("ext4.img", b"\0", 1080)
    damaged = read("ext4.img", MIB)
    with refused("FAILED_PRECONDITION", "unknown kind"):
        Use(node, static_volume("array/1"), mounted()).stage()
    assert read("ext4.img", MIB) == damaged
    with refused("FAILED_PRECONDITION", "holds xfs, not ext4"):
        use.stage(mounted(fs_type="ext4"))
    assert_nothing_is_left(node)


def cleans_up_after_an_eviction():
    node = static_node("ext4.img", "xfs.img", "--size", "300M")
    uses = [
        Use(node, static_volume(f"array/{lun}"), mounted(fs_type=fs_type)).stage()
        for lun, fs_type in enumerate(["ext4", "xfs"])
    ]
    paths = [use.publish() for use in uses]
    # A pod with the host's root, and no propagation, has copies of every mount.
    Process("pod", ["unshare", "-m", "sh", "-c", "touch made && exec sleep 300"])
    wait_until(lambda: os.path.exists("made"))
    node.host.daemon.pause()
    for use in uses:
        node.controller.unpublish(use.volume, "a")
    node.host.daemon.signal(signal.SIGCONT)
    for use, path in zip(uses, paths):
        assert not can_write(f"{path}/file")
        assert "evicted" in use.stats(path)["volume_condition"]["message"]
        with refused("FAILED_PRECONDITION", "delete the pods"):
            use.publish("another")
        use.end(path)
    assert_nothing_is_left(node)


main(globals())
