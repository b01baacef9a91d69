"""What the driver's tests share: a target with a pool, a controller, and nodes, as processes."""
import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time

from client import Driver, Refusal, mounted

MIB = 1 << 20
PREFIX = "iqn.2026-12.io.iser-attach:kubernetes"
TARGET = "iqn.2026-12.io.iser-attach:target"
processes = []


def run(*command, **options):
    return subprocess.run(
        command, check=True, stdout=subprocess.PIPE, text=True, timeout=120, **options
    ).stdout.strip()


def succeeds(*command, **options):
    return not subprocess.run(command, stdout=subprocess.DEVNULL, timeout=120, **options).returncode


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"still not true after {seconds} s"
        time.sleep(0.05)


@contextlib.contextmanager
def refused(code, words=""):
    try:
        yield
    except Refusal as refusal:
        assert refusal.code == code and re.search(words, refusal.text), str(refusal)
    else:
        raise AssertionError(f"it succeeded, where {code} was expected")


class Process:
    """Its messages go to NAME.log. It leads a process group, so its children end with it."""

    def __init__(self, name, command, environment=None):
        self.log, self.command, self.environment = f"{name}.log", command, environment
        processes.append(self)
        self.start()

    def start(self):
        with open(self.log, "a") as log:
            self.process = subprocess.Popen(
                self.command, stdout=log, stderr=log, env=self.environment, start_new_session=True
            )

    def signal(self, number):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def pause(self):
        """One thread takes SIGSTOP, and the others work on until that one gets a CPU."""
        def is_paused():
            threads = run("ps", "-Lo", "pid=,state=", "-s", str(self.process.pid)).splitlines()
            states = [thread.split() for thread in threads]
            return {pid for pid, _ in states} == {pid for pid, state in states if state in "TZ"}

        self.signal(signal.SIGSTOP)
        wait_until(is_paused)

    def kill(self):
        if self.process.returncode is None:
            self.signal(signal.SIGKILL)
            self.process.wait()

    def messages(self):
        with open(self.log) as log:
            return log.read()


def is_listening(port):
    return bool(run("ss", "-Hltn", f"sport = :{port}"))


class Target(Process):
    def __init__(self, name, *arguments):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]
        self.url = f"iser://127.0.0.1:{self.port}/{TARGET}"
        listen = ["--rdma", "soft", "--listen", f"127.0.0.1:{self.port}"]
        super().__init__(name, ["iser-target", *listen, *arguments])

    def start(self):
        super().start()
        wait_until(lambda: is_listening(self.port))


class Pool(Target):
    def __init__(self, *arguments, directory="pool"):
        self.socket = os.path.abspath("pool.sock")
        self.backend = {"socket": self.socket, "login": {"rdma": "soft"}}
        run("iser-target", "--make-pool", directory)
        super().__init__("pool", "--pool", directory, "--pool-socket", self.socket, *arguments)

    def start(self):
        super().start()
        wait_until(self.answers)

    def answers(self):
        with contextlib.suppress(OSError):
            return self.ask(command="describe")

    def ask(self, **request):
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(self.socket)
            connection.sendall(json.dumps({"version": 1, **request}).encode() + b"\n")
            return json.loads(connection.makefile().readline())["result"]


class Server(Process):
    service = ""

    def __init__(self, name, arguments, environment=None):
        self.endpoint = os.path.abspath(f"{name}.csi")
        self.driver = Driver(f"unix:{self.endpoint}")
        command = ["iser-attach-csi", "--endpoint", f"unix://{self.endpoint}", *arguments]
        super().__init__(name, command, environment)
        self.driver.call("Identity/Probe")

    def __call__(self, method, **fields):
        return self.driver.call(f"{self.service}/{method}", **fields)

    def replace(self):
        self.kill()
        self.start()
        self.driver = Driver(f"unix:{self.endpoint}")


class Controller(Server):
    service = "Controller"

    def __init__(self, **backends):
        with open("backends.json", "w") as file:
            json.dump({"version": 1, "backends": backends}, file)
        super().__init__("controller", ["--controller", "backends.json"])

    def create(self, name, size=32 * MIB, capability=None, limit=0, source=None, **parameters):
        return self(
            "CreateVolume",
            name=name,
            capacity_range={"required_bytes": size, "limit_bytes": limit},
            volume_capabilities=[capability or mounted()],
            parameters={"rdma": "soft", **parameters},
            volume_content_source=source,
        )["volume"]

    def publish(self, volume, node, capability=None, secrets=None):
        return self(
            "ControllerPublishVolume",
            volume_id=volume["volume_id"],
            node_id=f"{PREFIX}:node:{node}",
            volume_capability=capability or mounted(),
            volume_context=volume["volume_context"],
            secrets=secrets,
        )["publish_context"]

    def unpublish(self, volume, node, secrets=None):
        self(
            "ControllerUnpublishVolume",
            volume_id=volume["volume_id"],
            node_id=node and f"{PREFIX}:node:{node}",
            secrets=secrets,
        )


class Host:
    """A daemon with directories of its own."""

    def __init__(self, name):
        self.name, self.initiator = name, f"{PREFIX}:node:{name}"
        self.environment = dict(os.environ)
        for kind in "CONFIG", "STATE", "RUNTIME":
            self.environment[f"ISER_ATTACH_{kind}_DIR"] = os.path.abspath(f"{name}/{kind.lower()}")
        self.daemon = Process(f"{name}-daemon", ["iser-attachd"], self.environment)
        wait_until(lambda: os.path.exists(f"{name}/runtime/control.sock"))

    def run(self, *arguments):
        return run("iser-attach", *arguments, env=self.environment)

    def volumes(self):
        return json.loads(self.run("list", "--json"))


def static_volume(handle, **attributes):
    return {"volume_id": handle, "volume_context": {"rdma": "soft", **attributes}}


def main(cases):
    """Runs the functions that the command line names, each with processes of its own."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("it ran out of time"))
    try:
        cases[sys.argv[1]](*sys.argv[2:])
        for process in processes:
            assert not re.search("Sanitizer|runtime error", process.messages()), process.log
    finally:
        for process in reversed(processes):
            process.kill()
            print(f"--- {process.log}", *process.messages().splitlines()[-8:], sep="\n")
        sys.stdout.flush()
