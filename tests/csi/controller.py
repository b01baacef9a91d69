#!/usr/bin/python3
"""The controller's calls. A node is a daemon that serves a socket, so nothing needs root."""
import concurrent.futures
import json
import os
import random
import signal
import subprocess
import time

import client
from client import Driver, Refusal, block, mounted
from rig import MIB, PREFIX, Controller, Host, Pool, Server, Target
from rig import main, refused, run, static_volume, succeeds, wait_until

SHARED = block(client.MULTI_NODE_MULTI_WRITER)


def attach(host, context, *flags, rdma="soft"):
    """As a node stages it. Returns a function that tries to write a byte everywhere."""
    path = os.path.abspath(f"{host.name}.nbd")
    host.run(
        *("attach", context["url"], "--name", "disk", "--socket", path, "--rdma", rdma),
        *("--initiator-name", context["initiator"], "--orchestrated", *flags),
    )
    return lambda byte: succeeds(
        "qemu-io", "-f", "raw", "-c", f"write -P {byte} 0 64k", f"nbd+unix:///?socket={path}"
    )


def holder(url, *flags):
    name = ("--initiator-name", f"{PREFIX}:controller", "--rdma", "soft")
    report = json.loads(run("iser-attach", "reservation", "show", url, "--json", *name, *flags))
    return report["holder"] or report["state"]


def describes_itself():
    pool = Pool()
    controller = Controller(pool=pool.backend)
    info = controller.driver.call("Identity/GetPluginInfo")
    assert info["name"] == "csi.iser-attach.io"
    assert run("iser-attach-csi", "--version").endswith(" " + info["vendor_version"])
    found = {
        each["rpc"]["type"] for each in controller("ControllerGetCapabilities")["capabilities"]
    }
    assert found >= {1, 2, 3, 4, 9, 13}
    assert (5 in found) == ("snapshot" in pool.ask(command="describe")["abilities"])
    assert controller("GetCapacity")["available_capacity"] > 0
    pool.pause()
    assert controller("ControllerGetCapabilities", timeout=5)["capabilities"]
    assert os.stat(controller.endpoint).st_mode & 0o077 == 0
    with refused("UNIMPLEMENTED"):
        controller.driver.call("Node/NodeGetInfo")
    with refused("INVALID_ARGUMENT", "malformed"):
        controller.driver.send("Controller/CreateVolume", b"\x0a\xff")
    with refused("RESOURCE_EXHAUSTED"):
        controller("CreateVolume", name="x" * MIB)
    # As older Go clients have it.
    odd = Driver(f"unix:{controller.endpoint}", [("grpc.default_authority", controller.endpoint)])
    assert odd.call("Identity/Probe")["ready"]["value"]


def registers_as_a_node():
    names = set()
    for number, name in enumerate(["worker-1.example.com", "a" * 253, "a" * 252 + "b", "Odd_Name"]):
        node = Server(f"node{number}", ["--node", name, "--register", f"register{number}"])
        node_id = node.driver.call("Node/NodeGetInfo")["node_id"]
        assert len(node_id) <= 223 and node_id == node_id.lower()
        names.add(node_id)
    assert len(names) == 4 and f"{PREFIX}:node:worker-1.example.com" in names
    info = Driver("unix:register3").call("Registration/GetInfo")
    assert (info["type"], info["endpoint"]) == ("CSIPlugin", node.endpoint)
    with refused("FAILED_PRECONDITION", "published to .*0, and this node is"):
        node.driver.call(
            "Node/NodeStageVolume",
            volume_id="pool/a",
            staging_target_path="/none",
            volume_capability=mounted(),
            publish_context=dict(access="exclusive", url="iser://a/b", initiator=node_id + "0"),
        )
    # With no daemon it cannot know that the volume is gone, and it must start none.
    with refused("UNAVAILABLE", "iser-attachd is not running"):
        node.driver.call("Node/NodeUnstageVolume", volume_id="pool/a", staging_target_path="/none")
    node.signal(signal.SIGTERM)
    assert node.process.wait() == 0 and not os.path.exists("register3")


def requires_fields():
    driver = Server(
        "both", ["--node", "a", "--controller", write_backends(pool={"socket": "none"})]
    )
    path, volume = os.path.abspath("path"), "pool/a"
    requests = {
        "Controller/CreateVolume": dict(name="a", volume_capabilities=[mounted()]),
        "Controller/DeleteVolume": dict(volume_id=volume),
        "Controller/ControllerExpandVolume": dict(volume_id=volume, capacity_range={}),
        "Controller/ValidateVolumeCapabilities": dict(
            volume_id=volume, volume_capabilities=[mounted()]
        ),
        "Controller/ControllerPublishVolume": dict(
            volume_id=volume, node_id="a", volume_capability=mounted()
        ),
        "Controller/ControllerUnpublishVolume": dict(volume_id=volume),
        "Controller/CreateSnapshot": dict(name="a", source_volume_id=volume),
        "Controller/DeleteSnapshot": dict(snapshot_id=volume),
        "Node/NodeUnstageVolume": dict(volume_id=volume, staging_target_path=path),
        "Node/NodeGetVolumeStats": dict(volume_id=volume, volume_path=path),
        "Node/NodeExpandVolume": dict(volume_id=volume, volume_path=path),
    }
    for method, fields in requests.items():
        # Neither the back end nor the daemon is there, which is not the same as "gone".
        with refused("UNAVAILABLE"):
            driver.driver.call(method, **fields)
    requests["Node/NodeUnpublishVolume"] = dict(volume_id=volume, target_path=path)
    for method, key in ("NodeStageVolume", "staging_target_path"), (
        "NodePublishVolume",
        "target_path",
    ):
        requests[f"Node/{method}"] = {
            "volume_id": volume,
            key: path,
            "volume_capability": mounted(),
        }
    for method, fields in requests.items():
        for name in fields:
            with refused("INVALID_ARGUMENT", f"{name} is missing"):
                driver.driver.call(method, **{**fields, name: None})


def write_backends(**backends):
    with open("backends.json", "w") as file:
        json.dump({"version": 1, "backends": backends}, file)
    return "backends.json"


def refuses_bad_backends():
    url = "iser://127.0.0.1/iqn.2026-01.com.example:a"
    for backends, words in [
        ({}, "add at least one"),
        ({"Pool": {"socket": "a"}}, "lower-case"),
        ({"a": {"sockets": "a"}}, "its keys are"),
        ({"a": {"socket": "a", "target": url}}, "exactly one"),
        ({"a": {"program": "ssh host"}}, "a list of the command"),
        ({"a": {"target": url + "/1"}}, "no LUN"),
        ({"a": {"target": url.replace("//", "//me%hunter2hunter2@")}}, "Secret"),
        ({"a": {"target": url, "login": {"chap-secret": "hunter2hunter2"}}}, "Secret"),
        ({"a": {"target": url, "login": {"rdma": "fast"}}}, "rdma"),
    ]:
        command = [
            "iser-attach-csi",
            "--endpoint",
            "csi",
            "--controller",
            write_backends(**backends),
        ]
        result = subprocess.run(command, capture_output=True, text=True, timeout=10)
        assert result.returncode == 2 and words in result.stderr, result
        assert "hunter2" not in result.stderr


def creates_and_deletes():
    pool = Pool()
    controller = Controller(pool=pool.backend)
    volume = controller.create("pvc-1", 10 * MIB + 1, **{"csi.storage.k8s.io/pvc/name": "db"})
    assert (volume["volume_id"], volume["capacity_bytes"]) == ("pool/pvc-1", 11 * MIB)
    assert volume["volume_context"] == {"rdma": "soft", "format": "auto"}
    assert controller.create("pvc-1", 10 * MIB) == volume
    for sizes in dict(size=12 * MIB), dict(size=MIB, limit=10 * MIB):
        with refused("ALREADY_EXISTS"):
            controller.create("pvc-1", **sizes)
    for sizes in dict(size=MIB + 1, limit=MIB + 2), dict(size=0, limit=5), dict(size=(1 << 63) - 1):
        with refused("OUT_OF_RANGE"):
            controller.create("odd", **sizes)
    assert controller.create("default", 0)["capacity_bytes"] == 1024 * MIB
    assert controller.create("xfs", MIB, mounted(fs_type="xfs"))["capacity_bytes"] == 300 * MIB
    odd = {controller.create(name)["volume_id"] for name in ("A" * 128, "a" * 128, "../é $(x)")}
    assert len(odd) == 3 and all(len(each) <= 128 for each in odd)
    for wrong, words in [
        (dict(capability=mounted(client.MULTI_NODE_MULTI_WRITER)), "destroy"),
        (dict(capability=mounted(fs_type="vfat")), "ext4 or xfs"),
        ({"limit-iop": "5"}, "did you mean limit-iops"),
        ({"limit-iops": "many"}, "limit-iops"),
        ({"chap-secret-file": "/etc/shadow"}, "Secret"),
        ({"preempt": "true"}, "unknown"),
        ({"backend": "other"}, "no back end other"),
    ]:
        with refused("INVALID_ARGUMENT", words):
            controller.create("wrong", **wrong)
    for source in {"volume": {"volume_id": "pool/none"}}, {"snapshot": {"snapshot_id": "none"}}:
        with refused("NOT_FOUND"):
            controller.create("copy", source=source)

    grow = dict(volume_id="pool/pvc-1", capacity_range={"required_bytes": 20 * MIB})
    for _ in range(2):
        assert controller("ControllerExpandVolume", **grow)["capacity_bytes"] == 20 * MIB
    validate = dict(method="ValidateVolumeCapabilities", volume_id="pool/pvc-1")
    assert controller(**validate, volume_capabilities=[mounted(), SHARED])["confirmed"]
    assert not controller(**validate, volume_capabilities=[mounted(5)])["confirmed"]

    listed, token = [], ""
    while True:
        page = controller("ListVolumes", max_entries=4, starting_token=token)
        listed += [each["volume"]["volume_id"] for each in page["entries"]]
        if not (token := page["next_token"]):
            break
    assert sorted(listed) == sorted({"pool/pvc-1", "pool/default", "pool/xfs", *odd})
    with refused("ABORTED"):
        controller("ListVolumes", starting_token="invalid")
    for volume_id in listed + listed + ["no such volume"]:
        controller("DeleteVolume", volume_id=volume_id)
    assert pool.ask(command="list") == []
    with refused("FAILED_PRECONDITION", "no back end named 'renamed'"):
        controller("DeleteVolume", volume_id="renamed/pvc-1")


def moves_a_pool_volume():
    pool = Pool()
    controller, a, b = Controller(pool=pool.backend), Host("a"), Host("b")
    volume = controller.create("db")
    with refused("NOT_FOUND", "no node"):
        controller(
            "ControllerPublishVolume", volume_id="pool/db", node_id="x", volume_capability=block()
        )
    context = controller.publish(volume, "a")
    assert controller.publish(volume, "a") == context and holder(context["url"]) != "none"
    with refused("FAILED_PRECONDITION", "published to .*:a$"):
        controller.publish(volume, "b")
    with refused("FAILED_PRECONDITION", "published to .*:a$"):
        controller("DeleteVolume", volume_id="pool/db")
    write_on_a = attach(a, context, "--exclusive", "--strict-fencing")
    assert write_on_a(1)

    a.daemon.pause()
    controller.unpublish(volume, "a")
    assert holder(context["url"]) == "vacant"
    write_on_b = attach(b, controller.publish(volume, "b"), "--exclusive", "--strict-fencing")
    controller.unpublish(volume, "a")
    assert write_on_b(2)
    a.daemon.signal(signal.SIGCONT)
    # It cannot hear of its eviction through a LUN that it no longer has, and must not hang.
    assert not write_on_a(3)
    assert "withdrawn" in a.volumes()[0]["last_error"]
    assert succeeds("qemu-io", "-f", "raw", "-c", "read -P 2 0 64k", "nbd+unix:///?socket=b.nbd")

    b.run("detach", "disk")
    assert holder(context["url"]) == b.initiator
    controller.unpublish(volume, "")
    controller("DeleteVolume", volume_id="pool/db")
    controller.unpublish(volume, "b")
    fresh = controller.publish(controller.create("db"), "b")
    assert fresh["serial"] != context["serial"] and fresh["url"] != context["url"]
    attach(b, fresh, "--exclusive")
    assert succeeds("qemu-io", "-f", "raw", "-c", "read -P 0 0 32M", "nbd+unix:///?socket=b.nbd")


def fences_a_static_volume(moment):
    target = Target("target", "disk.img", "--size", "8M")
    controller = Controller(array={"target": target.url, "login": {"rdma": "soft"}})
    a, b, volume = Host("a"), Host("b"), static_volume("array/0")
    write_on_a = attach(a, controller.publish(volume, "a"), "--exclusive", "--strict-fencing")
    assert write_on_a(1)
    with refused("FAILED_PRECONDITION", "reserved by .*:a;"):
        controller.publish(volume, "b")
    a.daemon.pause()
    controller.unpublish(volume, "a")
    expected = 1
    if moment != "before-the-next-stage":
        assert attach(b, controller.publish(volume, "b"), "--exclusive", "--strict-fencing")(2)
        b.run("detach", "disk")
        expected = 2
    if moment == "after-a-restart":
        controller.unpublish(volume, "b")
        target.kill()
        with refused("UNAVAILABLE"):
            controller.unpublish(volume, "b")
        target.start()
    a.daemon.signal(signal.SIGCONT)
    assert not write_on_a(3)
    with open("disk.img", "rb") as disk:
        assert disk.read(65536) == bytes([expected]) * 65536


def refuses_a_late_stage():
    target = Target("target", "disk.img", "--size", "8M")
    controller = Controller(array={"target": target.url, "login": {"rdma": "soft"}})
    a, volume = Host("a"), static_volume("array/0")
    context = controller.publish(volume, "a")
    with refused("FAILED_PRECONDITION", "published to another node"):
        controller.publish(volume, "b")
    controller.unpublish(volume, "a")
    for step in controller.publish, controller.unpublish:
        step(volume, "b")
        try:
            attach(a, context, "--exclusive", "--strict-fencing")
        except subprocess.CalledProcessError as error:
            assert error.returncode == 7
        else:
            raise AssertionError("a node took a LUN that was not published to it")


def keeps_old_shared_writes_out():
    controller, a, b = Controller(pool=Pool().backend), Host("a"), Host("b")
    volume = controller.create("vm", capability=SHARED)
    context = controller.publish(volume, "a", SHARED)
    assert controller.publish(volume, "a", SHARED) == context
    write_on_a = attach(a, context, "--no-path-timeout", "1s")
    write_on_b = attach(b, controller.publish(volume, "b", SHARED))
    assert write_on_a(1)
    a.daemon.pause()
    controller.unpublish(volume, "a")
    assert write_on_b(2)
    controller.publish(volume, "a", SHARED)
    a.daemon.signal(signal.SIGCONT)
    assert not write_on_a(3)
    assert succeeds("qemu-io", "-f", "raw", "-c", "read -P 2 0 64k", "nbd+unix:///?socket=b.nbd")
    for node in "ab":
        controller.unpublish(volume, node)
    controller("DeleteVolume", volume_id="pool/vm")


def moves_on_lio(url):
    """LIO has rules of its own for two sessions of one initiator, as the controller's are."""
    controller, volume = Controller(lio={"target": url}), static_volume("lio/0")
    hosts = Host("a"), Host("b")
    for byte, host in enumerate(hosts * 2):
        controller.publish(volume, "idle")
        controller.replace()
        controller.unpublish(volume, "idle")
        context = controller.publish(volume, host.name)
        write = attach(host, context, "--exclusive", "--strict-fencing", rdma="verbs")
        assert write(byte)
        controller.unpublish(volume, host.name)
        assert not write(99)
        host.run("detach", "disk")


def checks_static_volumes():
    with open("secret", "w") as file:
        file.write("hunter2hunter2")
    chap = ("--chap-user", "k8s", "--chap-secret-file", "secret")
    target = Target("target", "a.img", "b.img", "--size", "8M", *chap)
    controller = Controller(array={"target": target.url, "login": {"rdma": "soft"}})
    secrets = {"chap-user": "k8s\n", "chap-secret": "hunter2hunter2\r\n"}
    volume = static_volume("array/0")
    with refused("UNAUTHENTICATED", "Secret"):
        controller.publish(volume, "a", secrets={**secrets, "chap-secret": "hunter3hunter3"})
    with refused("NOT_FOUND", "not 'another'"):
        controller.publish(static_volume("array/0", identity="another"), "a", secrets=secrets)
    for handle in "array/00", "array/db", "array/9":
        with refused("NOT_FOUND"):
            controller.publish(static_volume(handle), "a", secrets=secrets)
    with refused("FAILED_PRECONDITION"):
        controller.unpublish(static_volume("array/9"), "a", secrets)
    with refused("INVALID_ARGUMENT", "BACKEND/LUN"):
        controller.unpublish(static_volume(target.url.replace("//", "//a:hunter4@")), "a", secrets)
    context = controller.publish(volume, "a", secrets=secrets)
    with refused("FAILED_PRECONDITION", "reserved"):
        controller.publish(volume, "b", SHARED, secrets)
    with refused("INVALID_ARGUMENT", "by hand"):
        controller("DeleteVolume", volume_id="array/0")

    grow = dict(volume_id="array/0", capacity_range={"required_bytes": 16 * MIB}, secrets=secrets)
    with refused("OUT_OF_RANGE", "grow it on the target"):
        controller("ControllerExpandVolume", **grow)
    os.truncate("a.img", 16 * MIB)
    target.kill()
    target.start()
    assert controller("ControllerExpandVolume", **grow)["capacity_bytes"] == 16 * MIB

    # Taking a shared volume from one node leaves the others writing.
    shared = static_volume("array/1")
    for node in "ab":
        shared_context = controller.publish(shared, node, SHARED, secrets)
    controller.unpublish(shared, "a", secrets)
    assert holder(shared_context["url"], *chap) == "none"
    assert "hunter" not in controller.messages() + json.dumps(context)


def needs_an_opt_out(url):
    controller, a = Controller(tgt={"target": url}), Host("a")
    with refused("FAILED_PRECONDITION", "IET.*fencing: best-effort"):
        controller.publish(static_volume("tgt/1"), "a")
    volume = static_volume("tgt/1", fencing="best-effort")
    write = attach(a, controller.publish(volume, "a"), "--exclusive-if-supported")
    assert write(1)
    controller.unpublish(volume, "a")
    assert not write(2)


def program(script):
    return {"program": ["sh", "-c", script]}


def runs_a_program():
    pool = Pool()
    relay = f"socat -t 30 - UNIX-CONNECT:{pool.socket}"
    disk = {
        "name": "other",
        "size_bytes": MIB,
        "url": pool.url + "/0",
        "serial": "1",
        "initiators": [],
    }
    controller = Controller(
        good=program(relay),
        slow=program(
            "read -r request; case $request in *describe*) exit 1;; esac; touch started; "
            f'until [ -e go ]; do sleep 0.05; done; echo "$request" | {relay}'
        ),
        failing=program("echo 'no such \033[2Jpool' >&2; exit 3"),
        chatty=program("echo Welcome"),
        endless=program("yes"),
        confused=program(f"echo '{json.dumps({'result': disk})}'"),
        draining=program(
            "read -r request; case $request in *deny*) "
            """echo '{"error":{"reason":"busy","message":"still writing"}}';; """
            f'*) echo "$request" | {relay};; esac'
        ),
        absent={"program": ["/no/such/program"]},
        full=program("""echo '{"error":{"reason":"no-space","message":"it is full"}}'"""),
    )
    assert controller.create("a", backend="good")["volume_id"] == "good/a"
    with refused("INVALID_ARGUMENT", "several"):
        controller.create("a")
    with refused("INVALID_ARGUMENT", "source is on back end slow"):
        controller.create("b", backend="good", source={"volume": {"volume_id": "slow/a"}})
    for backend, code, words in [
        ("failing", "UNAVAILABLE", r"status 3: no such \?\[2Jpool"),
        ("chatty", "UNAVAILABLE", "no JSON"),
        ("endless", "UNAVAILABLE", "status 1"),
        ("confused", "UNAVAILABLE", "wrong one"),
        ("absent", "UNAVAILABLE", "No such file"),
        ("full", "RESOURCE_EXHAUSTED", "it is full"),
    ]:
        with refused(code, words):
            controller.create("a", backend=backend)

    # A node that is off the list may still have writes under way, which only `deny` can tell.
    with refused("ABORTED", "still writing"):
        controller.unpublish(static_volume("draining/a"), "a")

    # The work outlasts its caller, and holds up only its own volume.
    request = dict(name="b", volume_capabilities=[block()], parameters={"backend": "slow"})
    with refused("DEADLINE_EXCEEDED"):
        controller("CreateVolume", timeout=0.5, **request)
    wait_until(lambda: os.path.exists("started"))
    with refused("ABORTED"):
        controller("CreateVolume", **request)
    controller.create("c", backend="good")
    open("go", "w").close()
    wait_until(lambda: len(pool.ask(command="list")) == 3)


def survives_kills(rounds):
    pool, chance = Pool(), random.Random(17)
    controller = Controller(pool=pool.backend)
    volume = static_volume("pool/db")
    steps = [
        lambda: controller.create("db"),
        lambda: controller.publish(volume, "a"),
        lambda: controller.unpublish(volume, "a"),
        lambda: controller("DeleteVolume", volume_id="pool/db"),
    ]
    nodes_after = [[0], [1], [0], []]
    with concurrent.futures.ThreadPoolExecutor() as threads:
        for step, nodes in list(zip(steps, nodes_after)) * int(rounds):
            first = threads.submit(step)
            time.sleep(chance.expovariate(1 / 0.008))
            controller.replace()
            assert not first.exception() or isinstance(first.exception(), Refusal)
            step()
            disks = pool.ask(command="list")
            assert [sum(":node:" in name for name in d["initiators"]) for d in disks] == nodes


main(globals())
