#!/usr/bin/python3
"""Stands in for the provisioner, attacher, resizer and snapshotter, which neither Debian nor
conda-forge has. It has only the rights of the token that it is given, which is the controller's.

usage: sidecars.py API_URL CERTIFICATE TOKEN_FILE DRIVER_ADDRESS
"""
import base64
import concurrent.futures
import json
import pathlib
import re
import ssl
import sys
import time
import urllib.request

sys.path.insert(0, str(pathlib.Path(__file__).resolve().parents[2] / "csi"))
import client  # noqa: E402

CORE, STORAGE = "/api/v1", "/apis/storage.k8s.io/v1"
SNAPSHOTS = "/apis/snapshot.storage.k8s.io/v1"
PREFIX = "csi.storage.k8s.io/"
PROVISIONED_BY = "pv.kubernetes.io/provisioned-by"
FINALIZER = "iser-attach.io/stand-in"
MODES = {
    "ReadWriteOnce": client.SINGLE_NODE_MULTI_WRITER,
    "ReadWriteOncePod": client.SINGLE_NODE_SINGLE_WRITER,
    "ReadOnlyMany": client.MULTI_NODE_READER_ONLY,
    "ReadWriteMany": client.MULTI_NODE_MULTI_WRITER,
}
SECRET_FIELDS = {
    "controller-publish": "controllerPublishSecretRef",
    "controller-expand": "controllerExpandSecretRef",
    "node-stage": "nodeStageSecretRef",
}

URL, CERTIFICATE, TOKEN_FILE, ADDRESS = sys.argv[1:]
TOKEN = pathlib.Path(TOKEN_FILE).read_text().strip()
OPENER = urllib.request.build_opener(
    urllib.request.ProxyHandler({}),
    urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=CERTIFICATE)),
)
DRIVER = client.Driver(ADDRESS, [("grpc.min_reconnect_backoff_ms", 5000)])


def api(path, method="GET", body=None):
    kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
    headers = {"Authorization": f"Bearer {TOKEN}", "Content-Type": kind}
    data = json.dumps(body).encode() if body else None
    request = urllib.request.Request(URL + path, data, headers, method=method)
    with OPENER.open(request, timeout=60) as reply:
        return json.load(reply)


def call(method, **fields):
    return DRIVER.call(f"Controller/{method}", timeout=300, **fields)


def to_bytes(quantity):
    number, unit = re.fullmatch(r"(\d+)(|Ki|Mi|Gi|Ti)", quantity).groups()
    return int(number) << 10 * ("", "Ki", "Mi", "Gi", "Ti").index(unit)


def secrets(reference):
    if not reference:
        return {}
    secret = api(f"{CORE}/namespaces/{reference['namespace']}/secrets/{reference['name']}")
    return {key: base64.b64decode(value).decode() for key, value in secret["data"].items()}


def capability(spec, fs_type, flags):
    mode = MODES[spec["accessModes"][0]]
    is_raw = spec["volumeMode"] == "Block"
    return client.block(mode) if is_raw else client.mounted(mode, fs_type, flags)


def content_source(claim):
    source, namespace = claim["spec"].get("dataSource"), claim["metadata"]["namespace"]
    if not source:
        return None
    if source["kind"] == "VolumeSnapshot":
        snapshot = api(f"{SNAPSHOTS}/namespaces/{namespace}/volumesnapshots/{source['name']}")
        name = snapshot["status"]["boundVolumeSnapshotContentName"]
        content = api(f"{SNAPSHOTS}/volumesnapshotcontents/{name}")
        return {"snapshot": {"snapshot_id": content["status"]["snapshotHandle"]}}
    other = api(f"{CORE}/namespaces/{namespace}/persistentvolumeclaims/{source['name']}")
    volume = api(f"{CORE}/persistentvolumes/{other['spec']['volumeName']}")
    return {"volume": {"volume_id": volume["spec"]["csi"]["volumeHandle"]}}


def provision(claim):
    spec, metadata = claim["spec"], claim["metadata"]
    kind = api(f"{STORAGE}/storageclasses/{spec['storageClassName']}")
    parameters, flags = kind["parameters"], kind.get("mountOptions", [])
    name, fs_type = f"pvc-{metadata['uid']}", parameters[PREFIX + "fstype"]
    made = call(
        "CreateVolume",
        name=name,
        capacity_range={"required_bytes": to_bytes(spec["resources"]["requests"]["storage"])},
        volume_capabilities=[capability(spec, fs_type, flags)],
        parameters={key: value for key, value in parameters.items() if not key.startswith(PREFIX)},
        volume_content_source=content_source(claim),
    )["volume"]
    csi = {
        "driver": kind["provisioner"],
        "volumeHandle": made["volume_id"],
        "volumeAttributes": {
            **made["volume_context"],
            "storage.kubernetes.io/csiProvisionerIdentity": "stand-in",
        },
        "fsType": "" if spec["volumeMode"] == "Block" else fs_type,
    }
    for use, field in SECRET_FIELDS.items():
        if f"{PREFIX}{use}-secret-name" in parameters:
            csi[field] = {
                part: parameters[f"{PREFIX}{use}-secret-{part}"] for part in ("name", "namespace")
            }
    api(f"{CORE}/persistentvolumes", "POST", {
        "metadata": {"name": name, "annotations": {PROVISIONED_BY: kind["provisioner"]}},
        "spec": {
            "capacity": {"storage": str(made["capacity_bytes"])},
            "claimRef": {key: metadata[key] for key in ("namespace", "name", "uid")},
            "csi": csi,
            "mountOptions": flags,
            "persistentVolumeReclaimPolicy": kind["reclaimPolicy"],
            **{key: spec[key] for key in ("accessModes", "storageClassName", "volumeMode")},
        },
    })


def delete(volume):
    call("DeleteVolume", volume_id=volume["spec"]["csi"]["volumeHandle"])
    api(f"{CORE}/persistentvolumes/{volume['metadata']['name']}", "DELETE")


def grow(claim):
    wanted, metadata = claim["spec"]["resources"]["requests"]["storage"], claim["metadata"]
    path = f"{CORE}/persistentvolumes/{claim['spec']['volumeName']}"
    csi = api(path)["spec"]["csi"]
    grown = call(
        "ControllerExpandVolume",
        volume_id=csi["volumeHandle"],
        capacity_range={"required_bytes": to_bytes(wanted)},
        secrets=secrets(csi.get("controllerExpandSecretRef")),
    )
    assert grown["node_expansion_required"]
    api(
        f"{CORE}/namespaces/{metadata['namespace']}/persistentvolumeclaims/{metadata['name']}"
        "/status",
        "PATCH",
        {"status": {
            "allocatedResources": {"storage": wanted},
            "allocatedResourceStatuses": {"storage": "NodeResizePending"},
        }},
    )
    api(path, "PATCH", {"spec": {"capacity": {"storage": f"{grown['capacity_bytes'] >> 20}Mi"}}})


def attach_or_detach(attachment):
    metadata, spec = attachment["metadata"], attachment["spec"]
    path = f"{STORAGE}/volumeattachments/{metadata['name']}"
    volume = api(f"{CORE}/persistentvolumes/{spec['source']['persistentVolumeName']}")["spec"]
    csi = volume["csi"]
    drivers = api(f"{STORAGE}/csinodes/{spec['nodeName']}")["spec"]["drivers"] or []
    (node_id,) = (each["nodeID"] for each in drivers if each["name"] == csi["driver"])
    common = {
        "volume_id": csi["volumeHandle"],
        "node_id": node_id,
        "secrets": secrets(csi.get("controllerPublishSecretRef")),
    }
    if "deletionTimestamp" in metadata:
        call("ControllerUnpublishVolume", **common)
        api(path, "PATCH", {"metadata": {"finalizers": None}})
        return
    api(path, "PATCH", {"metadata": {"finalizers": [FINALIZER]}})
    context = call(
        "ControllerPublishVolume",
        volume_capability=capability(volume, csi.get("fsType"), volume.get("mountOptions", [])),
        volume_context=csi.get("volumeAttributes"),
        **common,
    )["publish_context"]
    api(f"{path}/status", "PATCH", {"status": {"attached": True, "attachmentMetadata": context}})


def take_or_delete_snapshot(content):
    name = content["metadata"]["name"]
    path = f"{SNAPSHOTS}/volumesnapshotcontents/{name}"
    if "deletionTimestamp" in content["metadata"]:
        call("DeleteSnapshot", snapshot_id=content["status"]["snapshotHandle"])
        api(path, "PATCH", {"metadata": {"finalizers": None}})
        return
    api(f"{SNAPSHOTS}/volumesnapshotclasses/{content['spec']['volumeSnapshotClassName']}")
    api(path, "PATCH", {"metadata": {"finalizers": [FINALIZER]}})
    source = content["spec"]["source"]["volumeHandle"]
    taken = call("CreateSnapshot", name=name, source_volume_id=source)["snapshot"]
    status = {"snapshotHandle": taken["snapshot_id"], "readyToUse": taken["ready_to_use"]}
    api(f"{path}/status", "PATCH", {"status": status})


def find_work():
    volumes = {each["metadata"]["name"]: each for each in api(f"{CORE}/persistentvolumes")["items"]}
    attachments = api(f"{STORAGE}/volumeattachments")["items"]
    attached = {each["spec"]["source"]["persistentVolumeName"] for each in attachments}
    for each in attachments:
        if "deletionTimestamp" in each["metadata"] or not each["status"]["attached"]:
            yield attach_or_detach, each
    for name, each in volumes.items():
        if (
            each["status"]["phase"] == "Released"
            and each["spec"]["persistentVolumeReclaimPolicy"] == "Delete"
            and "deletionTimestamp" not in each["metadata"]
            and name not in attached
        ):
            yield delete, each
    for each in api(f"{CORE}/persistentvolumeclaims")["items"]:
        spec = each["spec"]
        volume = volumes.get(spec.get("volumeName", f"pvc-{each['metadata']['uid']}"))
        if not volume and "volumeName" not in spec:
            yield provision, each
        elif volume and to_bytes(spec["resources"]["requests"]["storage"]) > to_bytes(
            volume["spec"]["capacity"]["storage"]
        ):
            yield grow, each
    for each in api(f"{SNAPSHOTS}/volumesnapshotcontents")["items"]:
        if "deletionTimestamp" in each["metadata"] or "status" not in each:
            yield take_or_delete_snapshot, each


def attempt(action, subject):
    outcome = "done"
    try:
        action(subject)
    except Exception as error:  # as the real ones do, it tries again whatever the cause
        outcome = f"{error!r} {getattr(error, 'url', '')}"
    name = subject["metadata"]["name"][:40]
    print(time.strftime("%T"), action.__name__, name, outcome, flush=True)


def main():
    running = {}
    with concurrent.futures.ThreadPoolExecutor(10) as pool:
        while True:
            # Before the listing, so that it shows all that the finished ones did.
            running = {uid: job for uid, job in running.items() if not job.done()}
            for action, subject in find_work():
                if subject["metadata"]["uid"] not in running:
                    running[subject["metadata"]["uid"]] = pool.submit(attempt, action, subject)
            time.sleep(1)


main()
