#!/usr/bin/python3
"""A back end for the Kubernetes driver: disks are LVM thin volumes, served by LIO.

docs/reference/back-ends.md has the requests, and docs/guides/lio-thin-back-end.md the set-up.

A volume's tags are the only record of a disk: its name, serial number, LUN number and access list.
A request commits with one LVM command, which is atomic. Every request also brings LIO into line
with the tags, and so finishes whatever an earlier one was killed in.
"""
from __future__ import annotations

import argparse
import fcntl
import ipaddress
import json
import os
import re
import select
import signal
import subprocess
import sys
import time
import uuid
from pathlib import Path
from typing import IO, Any, Callable

import rtslib_fb as rtslib  # type: ignore
from rtslib_fb.root import default_save_file  # type: ignore

REQUEST_BYTES_MAX = 64 << 10
PATIENCE_SECONDS = 120
EXTENTS_MAX = (1 << 32) - 1
# rtslib cannot restore a mapped LUN above 255.
LUN_NUMBERS = range(1, 256)
VACANT_KEY = "0x766163616e740000"
OWNER = "iser-attach"
FIRST_PARENT = os.getppid()
CHAP_SETTINGS = ("chap_userid", "chap_password", "chap_mutual_userid", "chap_mutual_password")

SAVED_CONFIGURATION = Path(default_save_file)
RUNTIME_DIRECTORY = Path("/run/iser-attach-lio-thin")
STATE_DIRECTORY = Path("/var/lib/iser-attach-lio-thin")

NAME = re.compile(r"[a-z0-9][a-z0-9-]{0,63}")
# What both rtslib and an LVM tag can hold.
ISCSI_NAME = re.compile(r"(?=.{0,223}\Z)iqn\.[0-9]{4}-[01][0-9]\.[a-z0-9:-]*\.[a-z0-9.:-]*")
ISCSI_NAME_FORM = ("a name like iqn.2026-01.com.example:host, with a dot in its domain, of at most "
                   "223 letters, digits, dots, hyphens and colons")
REQUIRED_FIELDS = {
    "describe": (),
    "create": ("name", "size_bytes"),
    "show": ("name",),
    "list": (),
    "grow": ("name", "size_bytes"),
    "allow": ("name", "initiator"),
    "deny": ("name", "initiator"),
    "delete": ("name",),
    "snapshot": ("name", "disk"),
    "list-snapshots": (),
    "delete-snapshot": ("name",),
}

Json = dict[str, Any]


class Refusal(Exception):
    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


FAILURES = (Refusal, OSError, rtslib.RTSLibError)


def wait_until(condition: Callable[[], bool], complaint: str) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise Refusal("busy", f"{complaint} after {PATIENCE_SECONDS} s; try again")
        time.sleep(0.05)


def succeeds_at_once(call: Callable[..., Any], *arguments: Any) -> bool:
    try:
        call(*arguments)
    except BlockingIOError:
        return False
    return True


def sync_path(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def make_directory(path: Path) -> None:
    if not path.is_dir():
        path.mkdir(mode=0o700, exist_ok=True)
        sync_path(path.parent)


def replace_json(path: Path, value: Any) -> None:
    draft = path.with_name(path.name + ".new")
    draft.unlink(missing_ok=True)
    draft.touch(mode=0o600)
    draft.write_text(json.dumps(value, sort_keys=True, indent=2) + "\n")
    sync_path(draft)
    draft.replace(path)
    sync_path(path.parent)


def tag(key: str, value: object) -> str:
    return f"{OWNER}/{key}={value}"


class Volume:
    """A logical volume, as lvs reports it."""

    def __init__(self, group: str, row: Json) -> None:
        self.lv_name: str = row["lv_name"]
        self.path = f"{group}/{self.lv_name}"
        self.size = int(row["lv_size"])
        self.state: str = row["lv_attr"][4]
        self.tags = set(row["lv_tags"].split(","))

    def values(self, key: str) -> list[str]:
        prefix = tag(key, "")
        return sorted(text[len(prefix):] for text in self.tags if text.startswith(prefix))

    def value(self, key: str) -> str:
        values = self.values(key)
        if len(values) != 1:
            raise Refusal("failed", f"{self.path} must have one tag {tag(key, '...')}; "
                          "put it back with lvchange")
        return values[0]

    @property
    def lun(self) -> int:
        return int(self.value("lun"))


class Pool:
    """The thin pool, and those of its volumes that are tagged as ours for this target."""

    def __init__(self, path: str, target: str, lock: IO[str]) -> None:
        self.path = path
        self.group, self.name = path.split("/")
        self.mark = tag("target", target)
        self.lock = lock
        self.read()
        if not self.row["data_percent"]:
            self.lvm("lvchange", "--activate", "y", path)
            self.read()

    def lvm(self, *arguments: str) -> str:
        # LVM killed while it has a volume suspended would stop that disk's I/O, so it outlives
        # us. It keeps the lock meanwhile, as its input, since it closes any other descriptor.
        done = subprocess.run(["lvm", *arguments], stdin=self.lock, capture_output=True, text=True,
                              errors="replace", env={**os.environ, "LC_ALL": "C"},
                              start_new_session=True, restore_signals=False)
        if done.returncode:
            words = " ".join(done.stderr.split())
            raise Refusal("no-space" if "reached threshold" in words else "failed",
                          f"{arguments[0]} failed: {words}")
        return done.stdout

    def read(self) -> None:
        report = self.lvm("lvs", "--reportformat", "json", "--units", "b", "--nosuffix",
                          "--options", "lv_name,lv_size,lv_attr,lv_tags,pool_lv,data_percent,"
                          "discards,vg_extent_size", self.group)
        rows = json.loads(report)["report"][0]["lv"]
        pools = [row for row in rows if row["lv_name"] == self.name and row["lv_attr"][0] == "t"]
        if not pools:
            raise Refusal("failed", f"{self.path} is not a thin pool; check --pool against lvs")
        self.row = pools[0]
        volumes = (Volume(self.group, row) for row in rows if row["pool_lv"] == self.name)
        self.volumes = [volume for volume in volumes if self.mark in volume.tags]

    def all(self, kind: str) -> list[Volume]:
        return sorted((volume for volume in self.volumes if volume.values(kind)),
                      key=lambda volume: volume.values(kind))

    def find(self, kind: str, name: str) -> Volume | None:
        return next((volume for volume in self.volumes if tag(kind, name) in volume.tags), None)

    def get(self, kind: str, name: str) -> Volume:
        volume = self.find(kind, name)
        if not volume or volume.values("deleting"):
            raise Refusal("not-found", f"there is no {kind} named {name}")
        return volume

    def check_isolation(self) -> None:
        if self.row["lv_attr"][7] != "z":
            raise Refusal("failed", f"{self.path} does not zero new blocks, so a disk could show a "
                          f"deleted one's data; run: lvchange --zero y {self.path}")
        if self.row["discards"] == "ignore":
            raise Refusal("failed", f"{self.path} ignores discards; while it is inactive, run: "
                          f"lvchange --discards passdown {self.path}")
        if self.lvm("lvmconfig", "--typeconfig", "full", "devices/scan_lvs").split() != [
                "scan_lvs=0"]:
            raise Refusal("failed", "LVM would activate volume groups that it finds inside the "
                          "disks; set scan_lvs = 0 in /etc/lvm/lvm.conf")

    def free_bytes(self) -> int:
        if self.row["lv_attr"][8] in "DM":  # out of data or of metadata space
            return 0
        return int(int(self.row["lv_size"]) * (100 - float(self.row["data_percent"])) / 100)

    def check_room(self) -> None:
        if not self.free_bytes():
            raise Refusal("no-space", f"{self.path} is full; extend it with lvextend")

    def round_up(self, size: int) -> int:
        extent = int(self.row["vg_extent_size"])
        if size > EXTENTS_MAX * extent:
            raise Refusal("out-of-range",
                          f"a volume of {self.group} has at most {EXTENTS_MAX * extent} bytes")
        return -(-size // extent) * extent

    def add(self, kind: str, name: str, size: int, tags: list[str],
            source: Volume | None) -> Volume:
        # Not the disk's name: a saved LIO configuration must never lead to a later disk of it.
        lv_name = f"iser_{kind}_{uuid.uuid4().hex}"
        tags = [self.mark, tag(kind, name), *tags]
        is_disk = kind == "disk"
        origin = (["--snapshot", source.path] if source else
                  ["--thin", "--virtualsize", f"{size}b", self.path])
        self.lvm("lvcreate", "--yes", "--name", lv_name, *origin,
                 "--permission", "rw" if is_disk else "r",
                 "--setactivationskip", "n" if is_disk else "y",
                 *(f"--addtag={text}" for text in tags))
        volume = Volume(self.group, {
            "lv_name": lv_name, "lv_size": source.size if source else size,
            "lv_attr": "Vwi-a" if is_disk else "Vri--", "lv_tags": ",".join(tags)})
        self.volumes.append(volume)
        return volume

    def set_tag(self, volume: Volume, text: str, is_wanted: bool) -> None:
        if (text in volume.tags) != is_wanted:
            self.lvm("lvchange", "--addtag" if is_wanted else "--deltag", text, volume.path)
            volume.tags ^= {text}

    def activate(self, volume: Volume) -> None:
        if volume.state == "s":
            self.lvm("lvchange", "--refresh", volume.path)
        elif volume.state != "a":
            self.lvm("lvchange", "--activate", "y", volume.path)
        volume.state = "a"

    def extend(self, volume: Volume, size: int) -> None:
        if volume.size < size:
            self.lvm("lvextend", "--size", f"{size}b", volume.path)
            volume.size = size

    def remove(self, volume: Volume) -> None:
        self.lvm("lvremove", "--yes", volume.path)
        self.volumes.remove(volume)


class LunHistory:
    """The numbers that deleted disks had, oldest first."""

    def __init__(self, target: str) -> None:
        self.path = STATE_DIRECTORY / f"{target}.json"

    def read(self) -> list[int]:
        try:
            return [int(number) for number in json.loads(self.path.read_text())["released_luns"]]
        except FileNotFoundError:
            return []
        except (ValueError, LookupError, TypeError):
            raise Refusal("failed", f"{self.path} is damaged; restore it, or remove it at a time "
                          "when no node is hung") from None

    def choose(self, taken: set[int]) -> int:
        released = self.read()
        unused = [number for number in LUN_NUMBERS if number not in released]
        for number in unused + released:
            if number not in taken:
                return number
        raise Refusal("no-space", f"the target has all of its {len(LUN_NUMBERS)} LUNs; "
                      "delete a disk, or add a back end with another target")

    def release(self, number: int) -> None:
        others = [other for other in self.read() if other != number]
        make_directory(STATE_DIRECTORY)
        replace_json(self.path, {"released_luns": others + [number]})


class SavedReservation:
    """The file in which LIO keeps a disk's registrations (APTPL), for rtslib to hand back."""

    def __init__(self, directory: Path, disk: Volume) -> None:
        self.path = directory / f"aptpl_{disk.value('serial')}"
        self.initiators = disk.values("initiator")

    def pruned(self, text: bytes) -> bytes:
        records = re.findall(rb"PR_REG_START:.*?PR_REG_END: \d+\n", text, re.DOTALL)
        kept = [record for record in records
                if any(f"\ninitiator_node={name}\n".encode() in record for name in self.initiators)]
        # A crash can leave the file empty, and rtslib then leaves the whole disk out.
        if kept == records and text.strip():
            return text
        return (b"".join(kept) or b"No Registrations or Reservations\n").ljust(len(text), b"\n")

    def prune(self) -> None:
        """Drops the registrations of initiators that are off the access list.

        Unmapping drops them from LIO's memory but not from the file. After a restart they would
        lie in wait, and take the reservation from its holder once that name was allowed again.
        """
        if not self.path.exists():
            return
        text = self.path.read_bytes()
        if self.pruned(text) != text:
            with self.path.open("r+b", buffering=0) as file:
                # LIO rewrites the file at any time and takes no lock, but a lease holds it off.
                wait_until(lambda: succeeds_at_once(fcntl.fcntl, file, fcntl.F_SETLEASE,
                                                    fcntl.F_WRLCK), f"{self.path} is still open")
                os.pwrite(file.fileno(), self.pruned(file.read()), 0)
        sync_path(self.path)


def link_in(directory: Path) -> Path | None:
    """Where a LUN or a mapped LUN leads. One that was left half made leads nowhere."""
    if not directory.is_dir():
        return None
    return next((entry.resolve() for entry in directory.iterdir() if entry.is_symlink()), None)


def remove_link_directory(directory: Path) -> None:
    for entry in directory.iterdir():
        if entry.is_symlink():
            entry.unlink()
    directory.rmdir()


class Target:
    """The target's portal group. rtslib cannot list half-made objects, so we look at configfs."""

    def __init__(self, name: str) -> None:
        self.root = rtslib.RTSRoot()
        self.name = name
        self.reservations = Path(self.root.dbroot) / "pr"
        self.unsaved = RUNTIME_DIRECTORY / "unsaved"
        if not Path(self.root.path, "iscsi", name).is_dir():
            raise Refusal("failed", f"LIO has no target {name}; make it with targetcli, or start "
                          "rtslib-fb-targetctl.service")
        groups = list(rtslib.Target(rtslib.FabricModule("iscsi"), name, "lookup").tpgs)
        if len(groups) != 1:
            raise Refusal("failed", f"{name} has {len(groups)} portal groups; give it just one")
        self.group = groups[0]
        self.path = Path(self.group.path)
        self.check_enabled()
        if self.group.get_attribute("generate_node_acls") != "0":
            raise Refusal("failed", f"{name} is in demo mode, which lets any initiator reach every "
                          "disk; in targetcli, run: set attribute generate_node_acls=0")
        make_directory(self.reservations)

    def check_enabled(self) -> None:
        # A restore enables the group last, and a shutdown disables it first.
        if not self.group.enable:
            raise Refusal("busy", f"the portal group of {self.name} is disabled; unless LIO is "
                          "starting or stopping, enable it in targetcli")

    def check_persistence(self) -> None:
        if self.reservations.parent != SAVED_CONFIGURATION.parent:
            raise Refusal("failed", f"LIO records reservations under {self.root.dbroot}, but would "
                          f"look under {SAVED_CONFIGURATION.parent} after a restart; move its pr "
                          "directory there, and restart rtslib-fb-targetctl.service")

    def portals(self) -> list[str]:
        found = sorted(f"{portal.ip_address}:{portal.port}"
                       for portal in self.group.network_portals if portal.iser)
        if not found:
            raise Refusal("failed", f"{self.name} has no iSER portal; in targetcli, run "
                          "`enable_iser true` on one")
        if any(re.match(r"(0\.0\.0\.0|\[[0:]+\]):", portal) for portal in found):
            raise Refusal("failed", f"{self.name} listens on every address; name those that nodes "
                          "are to use with --portal")
        return found

    def chap(self) -> dict[str, str]:
        """The portal group's credentials, which LIO itself uses only in demo mode."""
        return {setting: getattr(self.group, setting) or "" for setting in CHAP_SETTINGS}

    def lacks_chap(self) -> bool:
        return self.group.get_attribute("authentication") != "0" and not (
            self.group.chap_userid and self.group.chap_password)

    def check_admits(self, initiator: str) -> None:
        if self.lacks_chap() and not (self.path / "acls" / initiator).is_dir():
            raise Refusal("failed", f"{self.name} demands CHAP, and has no credentials to give to "
                          f"{initiator}; in targetcli, run on its portal group: "
                          "set auth userid=USER password=SECRET")

    def lun_numbers(self) -> set[int]:
        return {int(path.name[len("lun_"):]) for pattern in ("lun/lun_*", "acls/*/lun_*")
                for path in self.path.glob(pattern)}

    def will_change(self) -> None:
        self.unsaved.touch()

    def save(self) -> None:
        if self.unsaved.exists():
            # rtslib's own save_to_file copies over the old file, and does not sync it.
            configuration = self.root.dump()
            self.check_enabled()
            replace_json(SAVED_CONFIGURATION, configuration)
            sync_path(self.reservations)
            self.unsaved.unlink()

    def lun_path(self, disk: Volume) -> Path:
        return self.path / "lun" / f"lun_{disk.lun}"

    def store_of(self, disk: Volume) -> Path | None:
        store = link_in(self.lun_path(disk))
        return store if store and store.name == disk.lv_name else None

    def export(self, disk: Volume) -> None:
        if self.store_of(disk):
            return
        if link_in(self.lun_path(disk)):
            raise Refusal("failed", f"LUN {disk.lun} belongs to {disk.path}, but leads to another "
                          "backstore; remove that LUN in targetcli")
        self.unexport(disk)
        SavedReservation(self.reservations, disk).prune()
        store = rtslib.BlockStorageObject(disk.lv_name, dev=f"/dev/{disk.path}",
                                          wwn=disk.value("serial"))
        # Not emulate_tpws: LIO would turn WRITE SAME into a discard, and a thin pool keeps the
        # data of a chunk that is discarded only in part.
        store.set_attribute("emulate_tpu", 1)
        rtslib.LUN(self.group, disk.lun, store)

    def unexport(self, disk: Volume) -> None:
        self.will_change()
        lun = self.lun_path(disk)
        for mapping in self.mappings(disk):
            remove_link_directory(mapping)
        if lun.is_dir() and (self.store_of(disk) or not link_in(lun)):
            remove_link_directory(lun)  # LIO waits for the LUN's commands
        for store in Path(self.root.path).glob(f"core/iblock_*/{disk.lv_name}"):
            rtslib.tcm.StorageObject.so_from_path(str(store)).delete()

    def mappings(self, disk: Volume) -> list[Path]:
        """Under any number, since targetcli maps every LUN to an ACL that it makes."""
        if not self.store_of(disk):
            return []
        lun = self.lun_path(disk)
        return [mapping for mapping, destination in self.destinations.items()
                if destination == lun and mapping.is_dir()]

    def read_mappings(self) -> None:
        self.destinations: dict[Path, Path] = {}
        for mapping in list(self.path.glob("acls/*/lun_*")):
            destination = link_in(mapping)
            if destination:
                self.destinations[mapping] = destination
            else:
                self.will_change()
                mapping.rmdir()

    def set_access(self, disk: Volume) -> None:
        wanted = {self.path / "acls" / name / f"lun_{disk.lun}"
                  for name in disk.values("initiator")}
        present = set(self.mappings(disk))
        for mapping in present - wanted:
            self.unmap(disk, mapping)
        for mapping in wanted - present:
            self.will_change()
            rtslib.MappedLUN(self.acl_for(mapping.parent.name), disk.lun, disk.lun)
            self.destinations[mapping] = self.lun_path(disk)
        for mapping in wanted & present:
            if (mapping / "write_protect").read_text().strip() != "0":
                self.will_change()
                (mapping / "write_protect").write_text("0")
        if self.unsaved.exists():
            SavedReservation(self.reservations, disk).prune()

    def unmap(self, disk: Volume, mapping: Path) -> None:
        """LIO does not wait for the writes that it has taken, unless their session ends."""
        self.will_change()
        # The mapping goes last, so that a request after a kill sees that there is work left.
        (mapping / "write_protect").write_text("1")
        if not self.has_vacated(disk, mapping.parent.name):
            self.end_sessions(rtslib.NodeACL(self.group, mapping.parent.name, "lookup"))
        remove_link_directory(mapping)
        del self.destinations[mapping]

    def has_vacated(self, disk: Volume, initiator: str) -> bool:
        """Such a host has no write under way, so its other disks can be spared a new login."""
        store = self.store_of(disk)
        assert store
        port = re.escape(initiator) + r"(?:,i,\w+)?"
        keys = re.findall(rf"Node: {port} Key: (\w+)",
                          (store / "pr/res_pr_registered_i_pts").read_text())
        holds = re.search(rf"Initiator: {port}$", (store / "pr/res_holder").read_text())
        return bool(holds) and set(keys) == {VACANT_KEY}

    def end_sessions(self, acl: Any) -> None:
        def newest_session() -> list[str]:
            return re.findall(r"LIO Session ID: (\d+)", Path(acl.path, "info").read_text())

        old = newest_session()
        # A change of queue depth is the only way to end sessions that keeps their registrations.
        usual = int(self.group.get_attribute("default_cmdsn_depth"))
        acl.tcq_depth = usual if int(acl.tcq_depth) != usual else usual - 1 or 2
        # LIO passes over a session that was ending already.
        wait_until(lambda: not old or newest_session() != old,
                   f"the session of {acl.node_wwn} has not ended")

    def acl_for(self, initiator: str) -> Any:
        acl = rtslib.NodeACL(self.group, initiator)
        # A blank one is new, or was left so by a kill. Any other untagged one is not ours.
        if not (acl.tag or acl.chap_userid or any(Path(acl.path).glob("lun_*"))):
            acl.tag = OWNER
        if acl.tag == OWNER:
            self.copy_chap(acl)
        return acl

    def copy_chap(self, acl: Any) -> None:
        if self.lacks_chap():
            return
        for setting, value in self.chap().items():
            if (getattr(acl, setting) or "") != value:
                self.will_change()
                setattr(acl, setting, value)

    def spread_chap(self) -> None:
        """Also to ACLs with no LUN left, which stay so that their nodes keep their sessions."""
        for acl in self.group.node_acls:
            if acl.tag == OWNER:
                self.copy_chap(acl)


class BackEnd:
    """Has a method for each command, which takes the request."""

    def __init__(self, options: argparse.Namespace, lock: IO[str]) -> None:
        self.target = Target(options.target)
        self.portals: list[str] = options.portal or self.target.portals()
        self.pool = Pool(options.pool, options.target, lock)
        self.history = LunHistory(options.target)
        self.faults: dict[str, Exception] = {}

    def answer(self, request: Json) -> Any:
        self.target.read_mappings()
        for disk in self.pool.all("disk"):
            try:
                self.settle(disk)
            except FAILURES as fault:  # one bad disk must not stop the fencing of another
                print(f"{disk.path}: {fault}", file=sys.stderr)
                self.faults[disk.path] = fault
        try:
            return getattr(self, "do_" + request["command"].replace("-", "_"))(request)
        finally:
            self.target.spread_chap()
            self.target.save()

    def settle(self, disk: Volume) -> None:
        """Makes true what the disk's tags say."""
        if disk.values("deleting"):
            self.target.unexport(disk)
            self.target.save()
            self.history.release(disk.lun)
            SavedReservation(self.target.reservations, disk).path.unlink(missing_ok=True)
            self.pool.remove(disk)
            return
        self.pool.activate(disk)
        self.pool.extend(disk, int(disk.value("least_bytes")))
        self.target.export(disk)
        self.target.set_access(disk)

    def whole_disk(self, name: str) -> Volume:
        disk = self.pool.get("disk", name)
        if disk.path in self.faults:
            raise self.faults[disk.path]
        return disk

    def disk_json(self, disk: Volume) -> Json:
        return {
            "name": disk.value("disk"),
            "size_bytes": disk.size,
            "url": f"iser://{self.portals[0]}/{self.target.name}/{disk.lun}",
            "portals": self.portals[1:],
            "serial": disk.value("serial"),
            "initiators": disk.values("initiator"),
            **{key: disk.value(key) for key in ("from_disk", "from_snapshot") if disk.values(key)},
        }

    def snapshot_json(self, snapshot: Volume) -> Json:
        return {"name": snapshot.value("snapshot"), "disk": snapshot.value("from_disk"),
                "size_bytes": snapshot.size, "time": int(snapshot.value("time"))}

    def do_describe(self, request: Json) -> Json:
        self.pool.check_isolation()
        self.target.check_persistence()
        return {"abilities": ["grow", "snapshot", "clone"], "free_bytes": self.pool.free_bytes()}

    def do_create(self, request: Json) -> Json:
        old = self.pool.find("disk", request["name"])
        if old and old.values("deleting"):
            raise Refusal("busy", f"the last disk named {request['name']} is not yet deleted: "
                          f"{self.faults[old.path]}")
        if old:
            return self.do_show(request)
        self.pool.check_isolation()
        self.target.check_persistence()
        size = self.pool.round_up(request["size_bytes"])
        source = None
        if "from_disk" in request:
            source = self.whole_disk(request["from_disk"])
        elif "from_snapshot" in request:
            source = self.pool.get("snapshot", request["from_snapshot"])
        if source and size < source.size:
            raise Refusal("out-of-range", f"the source has {source.size} bytes; ask for no less")
        self.pool.check_room()
        taken = self.target.lun_numbers() | {disk.lun for disk in self.pool.all("disk")}
        tags = [tag("lun", self.history.choose(taken)), tag("serial", uuid.uuid4()),
                tag("least_bytes", size),
                *(tag(key, request[key]) for key in ("from_disk", "from_snapshot")
                  if key in request)]
        disk = self.pool.add("disk", request["name"], size, tags, source)
        try:
            self.settle(disk)
        except FAILURES:  # Kubernetes never deletes a volume that it could not create
            self.do_delete(request)
            raise
        return self.disk_json(disk)

    def do_show(self, request: Json) -> Json:
        return self.disk_json(self.whole_disk(request["name"]))

    def do_list(self, request: Json) -> list[Json]:
        return [self.disk_json(disk) for disk in self.pool.all("disk")
                if disk.path not in self.faults]

    def do_grow(self, request: Json) -> Json:
        disk = self.whole_disk(request["name"])
        size = self.pool.round_up(request["size_bytes"])
        if size > disk.size:
            self.pool.check_isolation()
            self.pool.check_room()
            self.pool.extend(disk, size)
        return self.disk_json(disk)

    def change_access(self, disk: Volume, initiator: str, is_allowed: bool) -> Json:
        self.pool.set_tag(disk, tag("initiator", initiator), is_allowed)
        # Even if nothing changes, this syncs the reservation, which LIO never does.
        self.target.will_change()
        self.settle(disk)
        return self.disk_json(disk)

    def do_allow(self, request: Json) -> Json:
        disk = self.whole_disk(request["name"])
        self.target.check_admits(request["initiator"])
        return self.change_access(disk, request["initiator"], True)

    def do_deny(self, request: Json) -> Json:
        disk = self.pool.get("disk", request["name"])
        return self.change_access(disk, request["initiator"], False)

    def do_delete(self, request: Json) -> Json:
        disk = self.pool.find("disk", request["name"])
        if disk:
            self.pool.set_tag(disk, tag("deleting", 1), True)
            self.settle(disk)
        return {}

    def do_snapshot(self, request: Json) -> Json:
        snapshot = self.pool.find("snapshot", request["name"])
        if not snapshot:
            disk = self.whole_disk(request["disk"])
            self.pool.check_room()
            tags = [tag("from_disk", request["disk"]), tag("time", int(time.time()))]
            snapshot = self.pool.add("snapshot", request["name"], disk.size, tags, disk)
        return self.snapshot_json(snapshot)

    def do_list_snapshots(self, request: Json) -> list[Json]:
        return [self.snapshot_json(snapshot) for snapshot in self.pool.all("snapshot")]

    def do_delete_snapshot(self, request: Json) -> Json:
        snapshot = self.pool.find("snapshot", request["name"])
        if snapshot:
            self.pool.remove(snapshot)
        return {}


def check_field(key: str, value: Any) -> Any:
    if key == "size_bytes":
        if type(value) is not int or value <= 0:
            raise Refusal("invalid", "size_bytes must be a whole number above 0")
    elif key == "initiator":
        if not (isinstance(value, str) and value.isascii() and ISCSI_NAME.fullmatch(value.lower())):
            raise Refusal("invalid", f"initiator must be {ISCSI_NAME_FORM}")
        return value.lower()
    elif not (isinstance(value, str) and NAME.fullmatch(value)):
        raise Refusal("invalid", f"{key} must be 1 to 64 lower-case letters, digits and hyphens, "
                      "and begin with a letter or digit")
    return value


def read_request() -> Json:
    text = sys.stdin.buffer.read(REQUEST_BYTES_MAX + 1)
    if len(text) > REQUEST_BYTES_MAX:
        raise Refusal("invalid", f"a request has at most {REQUEST_BYTES_MAX} bytes")
    try:
        request = json.loads(text)
    except (ValueError, RecursionError) as fault:
        raise Refusal("invalid", f"the request is not JSON: {fault}") from None
    if not (isinstance(request, dict) and type(request.get("version")) is int
            and isinstance(request.get("command"), str)):
        raise Refusal("invalid", "a request is an object with a version and a command")
    if request["version"] != 1:
        raise Refusal("unsupported", "this program knows only version 1; upgrade it")
    command = request["command"]
    if command not in REQUIRED_FIELDS:
        raise Refusal("unsupported", f"the command must be one of {', '.join(REQUIRED_FIELDS)}")
    sources = [key for key in ("from_disk", "from_snapshot")
               if command == "create" and request.get(key) is not None]
    if len(sources) > 1:
        raise Refusal("invalid", "give from_disk or from_snapshot, not both")
    keys = [*REQUIRED_FIELDS[command], *sources]
    return {"command": command, **{key: check_field(key, request.get(key)) for key in keys}}


def pool_option(text: str) -> str:
    if not re.fullmatch(r"[\w+.][\w+.-]*/[\w+.][\w+.-]*", text, re.ASCII):
        raise argparse.ArgumentTypeError("it must be VG/THINPOOL, such as storage/thin")
    return text


def target_option(text: str) -> str:
    if not ISCSI_NAME.fullmatch(text.lower()):
        raise argparse.ArgumentTypeError(f"it must be {ISCSI_NAME_FORM}")
    return text.lower()


def portal_option(text: str) -> str:
    try:
        return f"[{ipaddress.IPv6Address(text)}]:3260"
    except ValueError:
        match = re.fullmatch(r"([A-Za-z0-9.-]+|\[[0-9A-Fa-f:.]+\])(?::([0-9]{1,5}))?", text)
    if not match or not 0 < int(match[2] or 3260) < 65536:
        raise argparse.ArgumentTypeError("it must be like 192.0.2.2 or [2001:db8::2]:3260")
    return f"{match[1]}:{int(match[2] or 3260)}"


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description="Manages LVM thin volumes as LUNs of a LIO target, for iser-attach's "
        "Kubernetes driver. Reads one JSON request from standard input, and prints the reply.")
    parser.add_argument("--pool", required=True, type=pool_option, metavar="VG/THINPOOL")
    parser.add_argument("--target", required=True, type=target_option, metavar="IQN")
    parser.add_argument("--portal", action="append", type=portal_option, metavar="ADDRESS[:PORT]",
                        help="where nodes reach the target; may be repeated "
                        "(default: its iSER portals)")
    return parser.parse_args()


def caller_has_gone() -> bool:
    """With ssh the output is closed, and without it the parent changes."""
    output = select.poll()
    output.register(sys.stdout, 0)
    return bool(output.poll(0)) or os.getppid() != FIRST_PARENT


def serve(options: argparse.Namespace) -> Any:
    request = read_request()
    if os.geteuid():
        raise Refusal("failed", "LVM and LIO can be managed only by root; run this as root")
    make_directory(RUNTIME_DIRECTORY)
    # One lock for all targets, since they share LIO's saved configuration.
    with (RUNTIME_DIRECTORY / "lock").open("a+") as lock:
        wait_until(lambda: succeeds_at_once(fcntl.flock, lock, fcntl.LOCK_EX | fcntl.LOCK_NB),
                   "another request is still at work")
        # Its successor may have got the lock first, and this request would then undo that one.
        if caller_has_gone():
            raise Refusal("failed", "the caller has gone")
        return BackEnd(options, lock).answer(request)


def main() -> None:
    options = parse_options()
    signal.signal(signal.SIGIO, signal.SIG_IGN)  # sent when LIO waits for our lease
    try:
        reply = {"result": serve(options)}
    except FAILURES as fault:
        reply = {"error": {"reason": getattr(fault, "reason", "failed"), "message": str(fault)}}
    print(json.dumps({"version": 1, **reply}, separators=(",", ":")))


if __name__ == "__main__":
    main()
