"""Who is compared with whom, in which part, and under which heading."""

from dataclasses import dataclass

PARTS = {
    "tgtd": "Loopback: sockets and files, both on tgtd",
    "vhost-user": "Loopback: vhost-user",
    "lab-vhost-user": "Lab: vhost-user",
    "lab-ublk": "Lab: ublk",
    "lab-nbd": "Lab: NBD",
    "lab-snapshot": "Lab: snapshots",
    "iser-target": "Loopback: ours on iser-target, QEMU on tgtd",
    "costs": "Costs",
    "boot": "Starting",
    "url": "Your target",
}
WORKLOADS = {
    "randread-4k-1": "4 KiB random read, depth 1",
    "randwrite-4k-1": "4 KiB random write, depth 1",
    "randread-4k-32": "4 KiB random read, depth 32",
    "randwrite-4k-32": "4 KiB random write, depth 32",
    "read-256k-16": "256 KiB read, depth 16",
    "write-256k-16": "256 KiB write, depth 16",
    "threads-write": "4 KiB synchronous writes, 8 threads",
    "dd-read": "dd bs=1M, reading",
    "dd-write": "dd bs=1M, writing",
    "whole-lun": "whole LUN to a file",
}

TGTD = "Loopback, both on tgtd"
LAB = "Emulated, both on LIO"
ISER_TARGET = "Loopback, both on iser-target"
UNLIKE = "Ours on iser-target, QEMU on tgtd"
YOURS = "Your target"


@dataclass(frozen=True)
class Contest:
    part: str
    where: str
    title: str
    ours: str
    peer: str
    is_headline: bool = False


SOCKET = ("NBD socket : qemu-nbd", "socket", "qemu-socket")
FUSE = ("FUSE file : qemu-storage-daemon", "fuse", "qemu-fuse")
NBD = ("NBD device : qemu-nbd", "nbd", "qemu-nbd")
NBD_AND_KERNEL = ("NBD device : the kernel's initiator", "nbd", "kernel")
UBLK = ("ublk device : the kernel's initiator", "ublk", "kernel")
BENCH = ("bench : iscsi-perf", "bench", "iscsi-perf")
VHOST_AND_QEMU = Contest(
    "vhost-user", TGTD, "vhost-user : qemu-storage-daemon", "vhost", "qemu-vhost", True
)
CONTESTS = [
    VHOST_AND_QEMU,
    Contest("tgtd", TGTD, *SOCKET, True),
    Contest("tgtd", TGTD, *FUSE, True),
    Contest("tgtd", TGTD, "copy : qemu-img convert", "copy", "qemu-img"),
    Contest("vhost-user", TGTD, *BENCH),
    Contest("vhost-user", TGTD, "vhost-user : bench, its limit", "vhost", "bench"),
    Contest("vhost-user", ISER_TARGET, "vhost-user : bench, its limit", "vhost-iser", "bench-iser"),
    Contest("lab-vhost-user", LAB, "vhost-user : the kernel's initiator", "vhost", "kernel", True),
    Contest(
        "lab-vhost-user",
        LAB,
        "vhost-user with --expose-client-memory : the kernel's initiator",
        "vhost-exposed",
        "kernel",
        True,
    ),
    Contest("lab-ublk", LAB, *UBLK, True),
    Contest("lab-nbd", LAB, *NBD, True),
    Contest("lab-nbd", LAB, *NBD_AND_KERNEL, True),
    Contest("lab-vhost-user", LAB, *BENCH),
    Contest("lab-snapshot", LAB, "With a snapshot : with none", "snapshot", "nbd"),
    Contest("lab-snapshot", LAB, "With a snapshot : with dm-snapshot", "snapshot", "dm-snapshot"),
    Contest("iser-target", UNLIKE, *SOCKET),
    Contest("iser-target", UNLIKE, *FUSE),
    *(Contest("url", YOURS, *each, True) for each in (UBLK, NBD, NBD_AND_KERNEL, BENCH)),
    Contest("url", YOURS, *SOCKET),
]
