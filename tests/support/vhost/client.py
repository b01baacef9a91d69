"""A vhost-user-blk client that can do anything, right or wrong, one step at a time."""
import ctypes
import mmap
import os
import select
import socket
import struct
import time

(GET_FEATURES, SET_FEATURES, SET_OWNER, _, SET_MEM_TABLE, SET_LOG_BASE, _, SET_VRING_NUM,
 SET_VRING_ADDR, SET_VRING_BASE, GET_VRING_BASE, SET_VRING_KICK, SET_VRING_CALL, _, _,
 SET_PROTOCOL_FEATURES) = range(1, 17)
SET_BACKEND_REQ_FD, GET_CONFIG, GET_INFLIGHT_FD, SET_INFLIGHT_FD = 21, 24, 31, 32
ADD_MEM_REG, REM_MEM_REG = 37, 38
F_READ_ONLY, F_FLUSH, F_LOG_ALL, F_PROTOCOL, F_VERSION_1 = (1 << n for n in (5, 9, 26, 30, 32))
READ, WRITE, FLUSH, GET_ID, DISCARD, ZERO = 0, 1, 4, 8, 11, 13
OK, IOERR, UNSUPPORTED = range(3)
NEXT, WRITABLE, INDIRECT = 1, 2, 4

PAGE = 4096
MIB = 1 << 20
RING_SIZE = 256
RING_BYTES = 8 * PAGE
DATA = MIB  # the rings lie below
USER_BASE = 0x7f00_0000_0000
PATIENCE = 20

Buffer = tuple[int, int]  # a guest address and a length


class Dropped(Exception):
    """The server closed the connection."""


# Python has these three itself only from 3.10.
def eventfd():
    return ctypes.CDLL(None).eventfd(0, os.O_CLOEXEC)


def eventfd_write(fd, value):
    os.write(fd, struct.pack("Q", value))


def eventfd_read(fd):
    os.read(fd, 8)


class Ring:
    """Its descriptors, available ring, used ring, headers and statuses, in that order."""

    def __init__(self, client: 'Client', number: int) -> None:
        self.client, self.number, self.memory = client, number, client.memory
        self.table = number * RING_BYTES
        self.available, self.used = self.table + PAGE, self.table + 2 * PAGE
        self.headers, self.statuses = self.table + 3 * PAGE, self.table + 4 * PAGE
        self.kick_fd, self.call_fd = eventfd(), eventfd()
        self.next_descriptor = self.next_available = self.next_used = 0

    def start(self, base: int = 0) -> None:
        tell = self.client.tell
        tell(SET_VRING_NUM, struct.pack('II', self.number, RING_SIZE))
        tell(SET_VRING_BASE, struct.pack('II', self.number, base))
        tell(SET_VRING_ADDR, struct.pack('IIQQQQ', self.number, 1, USER_BASE + self.table,
                                         USER_BASE + self.used, USER_BASE + self.available,
                                         self.used))
        tell(SET_VRING_CALL, struct.pack('Q', self.number), self.call_fd)
        tell(SET_VRING_KICK, struct.pack('Q', self.number), self.kick_fd)

    def describe(self, index: int, buffer: Buffer, flags: int, following: int) -> None:
        struct.pack_into('<QIHH', self.memory, self.table + 16 * index, *buffer, flags, following)

    def offer(self, head: int, count: int = 1) -> None:
        struct.pack_into('<H', self.memory,
                         self.available + 4 + 2 * (self.next_available % RING_SIZE), head)
        self.next_available += count
        self.memory[self.available + 2:self.available + 4] = \
            struct.pack('<H', self.next_available & 0xffff)
        eventfd_write(self.kick_fd, 1)

    def chain(self, readable: list[Buffer], writable: list[Buffer]) -> None:
        head = self.next_descriptor
        for place, buffer in enumerate(readable + writable, 1):
            index, self.next_descriptor = \
                self.next_descriptor, (self.next_descriptor + 1) % RING_SIZE
            flags = WRITABLE * (place > len(readable)) + NEXT * (place < len(readable + writable))
            self.describe(index, buffer, flags, self.next_descriptor)
        self.offer(head)

    def submit(self, kind: int, offset: int, *data: Buffer) -> None:
        header = (self.headers + 16 * self.next_descriptor, 16)
        status = (self.statuses + self.next_descriptor, 1)
        struct.pack_into('<IIQ', self.memory, header[0], kind, 0, offset // 512)
        self.memory[status[0]] = 0xff
        if kind in (READ, GET_ID):
            self.chain([header], [*data, status])
        else:
            self.chain([header, *data], [status])

    def has_answer(self) -> bool:
        return struct.unpack_from('<H', self.memory, self.used + 2)[0] != self.next_used & 0xffff

    def reap(self) -> int:
        """Returns the status of the next request to end."""
        deadline = time.monotonic() + PATIENCE
        while not self.has_answer():
            ready = select.select([self.call_fd, self.client.socket], [], [],
                                  max(deadline - time.monotonic(), 0))[0]
            assert ready, 'no answer came'
            if self.call_fd in ready:
                eventfd_read(self.call_fd)
            elif not self.has_answer():
                raise Dropped
        entry = self.used + 4 + 8 * (self.next_used % RING_SIZE)
        self.next_used += 1
        return self.memory[self.statuses + struct.unpack_from('<I', self.memory, entry)[0]]

    def run(self, kind: int, offset: int, *data: Buffer) -> int:
        self.submit(kind, offset, *data)
        return self.reap()

    def write(self, offset: int, data: bytes, address: int = DATA) -> None:
        self.memory[address:address + len(data)] = data
        assert self.run(WRITE, offset, (address, len(data))) == OK

    def read(self, offset: int, length: int, address: int = DATA) -> bytes:
        self.memory[address:address + length] = b'?' * length
        assert self.run(READ, offset, (address, length)) == OK
        return self.memory[address:address + length]


class Client:
    """Guest addresses are offsets in its one file of memory."""

    def __init__(self, path: str, memory_bytes: int = 16 * MIB,
                 features: int = F_FLUSH) -> None:
        self.path, self.features = path, features | F_PROTOCOL | F_VERSION_1
        self.memory_fd = new_file(memory_bytes)
        self.memory = mmap.mmap(self.memory_fd, memory_bytes)
        self.records: tuple[bytes, int] | None = None
        self.connect()

    def connect(self) -> None:
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.connect(self.path)
        self.socket.settimeout(PATIENCE)
        self.send(SET_PROTOCOL_FEATURES, struct.pack('Q', 0b1001_0010_0010_1011))
        self.tell(SET_OWNER)
        self.tell(SET_FEATURES, struct.pack('Q', self.features))
        if self.records:
            self.tell(SET_INFLIGHT_FD, *self.records)
        self.tell(SET_MEM_TABLE, region(0, len(self.memory), count=1), self.memory_fd)

    def send(self, request: int, payload: bytes = b'', *fds: int, flags: int = 1) -> None:
        try:
            socket.send_fds(self.socket, [struct.pack('III', request, flags, len(payload))
                                          + payload], fds)
        except ConnectionError as error:
            raise Dropped from error

    def receive(self) -> tuple[bytes, list[int]]:
        try:
            header, fds, _, _ = socket.recv_fds(self.socket, 12, 1)
        except ConnectionError as error:
            raise Dropped from error
        if not header:
            raise Dropped
        return self.socket.recv(struct.unpack('III', header)[2]), fds

    def ask(self, request: int, payload: bytes = b'', *fds: int) -> bytes:
        self.send(request, payload, *fds)
        return self.receive()[0]

    def tell(self, request: int, payload: bytes = b'', *fds: int) -> None:
        self.send(request, payload, *fds, flags=9)
        if self.receive()[0] != bytes(8):
            self.await_drop()
            raise Dropped

    def await_drop(self) -> None:
        try:
            while True:
                self.receive()
        except Dropped:
            pass

    def configuration(self) -> bytes:
        return self.ask(GET_CONFIG, struct.pack('III', 0, 60, 0) + bytes(60))[12:]

    def keep_records(self) -> None:
        self.send(GET_INFLIGHT_FD, struct.pack('QQHHxxxx', 0, 0, 1, RING_SIZE))
        shape, fds = self.receive()
        self.records = (shape, fds[0])
        self.tell(SET_INFLIGHT_FD, *self.records)

    def ring(self, number: int = 0) -> Ring:
        ring = Ring(self, number)
        ring.start()
        return ring


def new_file(size: int) -> int:
    fd = os.memfd_create('guest')
    os.ftruncate(fd, size)
    return fd


def region(address: int, size: int, offset: int = 0, count: int = 0) -> bytes:
    return struct.pack('IIQQQQ', count, 0, address, size, USER_BASE + address, offset)
