"""What the vhost-user suites do as a client.   usage: cases.py CASE SOCKET IMAGE [ARGUMENT...]"""
import mmap
import os
import random
import select
import socket
import struct
import sys
from collections.abc import Callable

import client as c
from client import DATA, IOERR, MIB, OK, PAGE, READ, WRITE, Client, Dropped, Ring

SOCKET, IMAGE = sys.argv[2:4]
chance = random.Random(1)


def stored(offset: int, length: int) -> bytes:
    with open(IMAGE, 'rb') as image:
        return os.pread(image.fileno(), length, offset)


def cue(word: str) -> None:
    """Tells the suite how far it has come, and waits to be told to go on."""
    print(word, flush=True)
    sys.stdin.readline()


def round_trip(ring: Ring, offset: int, lengths: list[int]) -> None:
    """Its pieces lie back to front, with gaps."""
    data = chance.randbytes(sum(lengths))
    pieces, address, done = [], len(ring.memory), 0
    for length in lengths:
        address -= length + PAGE
        pieces.append((address, length))
        ring.memory[address:address + length] = data[done:done + length]
        done += length
    assert ring.run(WRITE, offset, *pieces) == OK
    assert stored(offset, len(data)) == data
    for address, length in pieces:
        ring.memory[address:address + length] = bytes(length)
    assert ring.run(READ, offset, *pieces) == OK
    assert b''.join(ring.memory[start:start + length] for start, length in pieces) == data


def aligned() -> None:
    client = Client(SOCKET)
    for number, lengths in enumerate([[PAGE], [5 * MIB], [PAGE, 3 * PAGE], [64 << 10] * 8]):
        round_trip(client.ring(number), number * PAGE, lengths)


def scattered() -> None:
    ring = Client(SOCKET).ring()
    round_trip(ring, 0, [PAGE] * 126)
    round_trip(ring, PAGE, [1, 700, PAGE - 701])


def commands() -> None:
    client = Client(SOCKET)
    ring, memory = client.ring(), client.memory
    size, block = struct.unpack_from('<Q12xI', client.configuration())
    assert size * 512 == os.path.getsize(IMAGE) and block == PAGE

    def on_range(kind: int, offset: int, length: int, flags: int = 0) -> int:
        struct.pack_into('<QII', memory, DATA, offset // 512, length // 512, flags)
        return ring.run(kind, 0, (DATA, 16))

    ring.write(0, b'A' * 2 * MIB)
    assert ring.run(c.FLUSH, 0) == OK
    assert on_range(c.ZERO, PAGE, PAGE) == OK and on_range(c.ZERO, 3 * PAGE, PAGE, 1) == OK
    assert stored(0, 5 * PAGE) == (b'A' * PAGE + bytes(PAGE)) * 2 + b'A' * PAGE
    used = os.stat(IMAGE).st_blocks
    assert on_range(c.DISCARD, MIB, MIB) == OK and os.stat(IMAGE).st_blocks < used
    assert on_range(c.DISCARD, 0, PAGE, 1) == ring.run(99, 0) == c.UNSUPPORTED
    # Past the end, wrapping round, part of a block, and from outside the shared memory.
    for offset, piece in [(size * 512, (DATA, PAGE)), (1 << 64, (DATA, PAGE)), (512, (DATA, PAGE)),
                          (0, (DATA, 512)), (0, (len(memory) - 512, PAGE))]:
        assert ring.run(WRITE, offset, piece) == ring.run(READ, offset, piece) == IOERR
    assert stored(0, PAGE) == b'A' * PAGE

    # A header may be cut up, or share a buffer with the data, and so may the status.
    memory[DATA:DATA + 16 + PAGE] = struct.pack('<IIQ', WRITE, 0, 8) + b'B' * PAGE
    ring.chain([(DATA, 5), (DATA + 5, 11 + PAGE)], [(ring.statuses + ring.next_descriptor, 1)])
    assert ring.reap() == OK
    memory[DATA:DATA + 4] = bytes(4)
    memory[2 * MIB + PAGE] = 0xff
    ring.chain([(DATA, 16)], [(2 * MIB, PAGE + 1)])
    ring.reap()
    assert memory[2 * MIB:2 * MIB + PAGE + 1] == b'B' * PAGE + bytes([OK])

    assert ring.run(c.GET_ID, 0, (DATA, 20)) == OK
    print(memory[DATA:DATA + 20].rstrip(b'\0').decode())


def read_only() -> None:
    client = Client(SOCKET)
    assert struct.unpack('Q', client.ask(c.GET_FEATURES))[0] & c.F_READ_ONLY
    ring = client.ring()
    assert ring.read(0, PAGE) == stored(0, PAGE)
    assert ring.run(WRITE, 0, (DATA, PAGE)) == IOERR


def write_without_flush_feature() -> None:
    Client(SOCKET, features=0).ring().write(0, b'F' * PAGE)


def slots() -> None:
    client = Client(SOCKET)
    ring, address = client.ring(), len(client.memory)
    for letter in b'XY':
        fd = c.new_file(MIB)
        os.pwrite(fd, bytes([letter]) * PAGE, PAGE)
        client.tell(c.ADD_MEM_REG, c.region(address, PAGE, PAGE), fd)
        client.memory[-PAGE:] = b'W' * PAGE
        assert ring.run(WRITE, 0, (address - PAGE, 2 * PAGE)) == OK
        assert stored(0, 2 * PAGE) == b'W' * PAGE + bytes([letter]) * PAGE
        client.tell(c.REM_MEM_REG, c.region(address, PAGE, PAGE))
        assert ring.run(WRITE, 0, (address, PAGE)) == IOERR


def growth() -> None:
    client = Client(SOCKET)
    ours, theirs = socket.socketpair()
    client.tell(c.SET_BACKEND_REQ_FD, b'', theirs.fileno())
    size = struct.unpack_from('<Q', client.configuration())[0] * 512
    ring = client.ring()
    cue('ready')
    ours.settimeout(c.PATIENCE)
    assert struct.unpack('III', ours.recv(12))[0] == 2
    assert struct.unpack_from('<Q', client.configuration())[0] * 512 == 2 * size
    ring.write(size, b'G' * PAGE)


def dirty_log() -> None:
    client = Client(SOCKET)
    ring, fd = client.ring(), c.new_file(PAGE)
    log = mmap.mmap(fd, PAGE)
    client.ask(c.SET_LOG_BASE, struct.pack('QQ', PAGE, 0), fd)
    client.tell(c.SET_FEATURES, struct.pack('Q', client.features | c.F_LOG_ALL))
    ring.write(0, b'L' * 2 * PAGE, 4 * MIB)
    ring.read(0, 2 * PAGE, DATA + 512)
    assert struct.unpack('II', client.ask(c.GET_VRING_BASE, bytes(8))) == (0, 2)
    pages = {page for page in range(8 * PAGE) if log[page // 8] >> page % 8 & 1}
    first = DATA // PAGE
    assert pages == {ring.used // PAGE, ring.statuses // PAGE, first, first + 1, first + 2}, pages


def stop_with_a_write_in_doubt() -> None:
    client = Client(SOCKET)
    ring = client.ring()
    ring.write(0, b'A' * PAGE)
    cue('ready')
    client.memory[DATA:DATA + PAGE] = b'O' * PAGE
    assert ring.run(WRITE, 0, (DATA, PAGE)) == IOERR
    client.send(c.GET_VRING_BASE, bytes(8))
    assert not select.select([client.socket], [], [], 1)[0], 'the ring stopped with no fence'
    cue('waiting')
    client.receive()


def reconnect() -> None:
    """The first write is held in the network, and the others wait behind it."""
    client = Client(SOCKET)
    client.keep_records()
    ring = client.ring()
    ring.write(0, b'A' * PAGE)
    cue('ready')
    for number, letter in enumerate(b'OPQ'):
        client.memory[DATA + number * PAGE:DATA + (number + 1) * PAGE] = bytes([letter]) * PAGE
        ring.submit(WRITE, 0, (DATA + number * PAGE, PAGE))
    client.await_drop()
    assert not ring.has_answer()
    cue('dropped')
    client.connect()
    ring.start(ring.next_used)
    assert [ring.reap() for _ in range(3)] == [OK] * 3 and stored(0, PAGE) == b'Q' * PAGE
    ring.write(0, b'N' * PAGE)
    assert not ring.has_answer()


def reconnect_to_another_disk() -> None:
    client = Client(SOCKET)
    client.keep_records()
    cue('ready')
    assert is_dropped(client.connect)


def write_and_leave(letter: str) -> None:
    ring = Client(SOCKET).ring()
    ring.memory[DATA:DATA + PAGE] = letter.encode() * PAGE
    ring.submit(WRITE, 0, (DATA, PAGE))
    cue('sent')


def write(letter: str) -> None:
    Client(SOCKET).ring().write(0, letter.encode() * PAGE)


def balloon() -> None:
    """Pages that were given back and used again are not those that a device has pinned."""
    ring = Client(SOCKET).ring()
    ring.write(0, b'A' * 16 * PAGE)
    ring.memory.madvise(mmap.MADV_REMOVE, DATA + 8 * PAGE, PAGE)
    ring.write(0, b'B' * 16 * PAGE)
    assert stored(0, 16 * PAGE) == ring.read(0, 16 * PAGE) == b'B' * 16 * PAGE


def on_cues() -> None:
    ring = Client(SOCKET).ring()
    while sys.stdin.readline():
        round_trip(ring, 0, [16 * PAGE])
        print('done', flush=True)


def is_dropped(action: Callable[[], object]) -> bool:
    try:
        action()
    except Dropped:
        return True
    return False


def shrink(kind: str) -> None:
    """While its request is at the target."""
    client = Client(SOCKET)
    ring = client.ring()
    ring.write(0, b'A' * PAGE)
    cue('ready')
    ring.submit(READ if kind == 'read' else WRITE, MIB, (DATA, 4 * MIB))
    cue('sent')
    os.ftruncate(client.memory_fd, DATA + PAGE)
    print('shrunk', flush=True)
    assert is_dropped(ring.reap)


def break_ring(ring: Ring, way: int) -> None:
    status = (ring.statuses, 1)
    if way == 0:
        ring.describe(0, (DATA, 16), c.NEXT, 0)
    elif way == 1:
        ring.describe(0, (DATA, 16), c.NEXT, c.RING_SIZE)
    elif way == 2:
        ring.describe(0, (ring.table, 16), c.INDIRECT, 0)
    elif way == 3:
        ring.describe(0, (1 << 50, 32), c.INDIRECT, 0)
    elif way == 4:
        ring.describe(0, (DATA, 16), 0, 0)
    elif way == 5:
        ring.describe(0, status, c.WRITABLE | c.NEXT, 1)
    elif way == 6:
        ring.memory[DATA:DATA + PAGE] = b'Z' * PAGE
        os.ftruncate(ring.client.memory_fd, DATA)
        ring.submit(WRITE, 0, (DATA, PAGE))
        return
    elif way == 7:
        os.ftruncate(ring.client.memory_fd, 0)
        c.eventfd_write(ring.kick_fd, 1)
        return
    ring.offer(c.RING_SIZE if way == 8 else 0, c.RING_SIZE + 1 if way == 9 else 1)


def offences() -> None:
    write('K')
    for way in range(10):
        client = Client(SOCKET)
        break_ring(client.ring(), way)
        client.await_drop()
    pipe = os.pipe()
    for request, payload, fds in [
        (99, b'', []),
        (c.SET_FEATURES, b'\xff' * 8, []),
        (c.SET_VRING_NUM, b'', []),
        (c.SET_VRING_NUM, struct.pack('II', 256, 8), []),
        (c.SET_VRING_NUM, struct.pack('II', 0, 100), []),
        (c.SET_VRING_KICK, bytes(8), []),
        (c.SET_MEM_TABLE, c.region(0, PAGE, count=9), [c.new_file(PAGE)]),
        (c.SET_MEM_TABLE, bytes(1000), []),
        (c.ADD_MEM_REG, c.region(0, PAGE), [c.new_file(PAGE)]),
        (c.ADD_MEM_REG, c.region(1 << 40, 2 * PAGE), [c.new_file(PAGE)]),
        (c.ADD_MEM_REG, c.region(1 << 40, 1 << 45), [c.new_file(1 << 45)]),
        (c.ADD_MEM_REG, c.region(1 << 40, PAGE), [pipe[0]]),
        (c.ADD_MEM_REG, c.region(1 << 40, PAGE), [pipe[0]] * 9),
        (c.REM_MEM_REG, c.region(1 << 40, PAGE), []),
        (c.GET_CONFIG, struct.pack('III', 250, 100, 0), []),
        (c.SET_INFLIGHT_FD, struct.pack('QQHHxxxx', 64, 0, 1, 8), [c.new_file(64)]),
    ]:
        assert is_dropped(lambda: Client(SOCKET).tell(request, payload, *fds)), request
    client = Client(SOCKET)
    client.socket.send(b'\1\0')
    client.await_drop()

    client = Client(SOCKET)
    ring = Ring(client, 0)
    ring.call_fd = pipe[1]
    is_dropped(ring.start)
    client.await_drop()
    # A write to this one would block.
    client = Client(SOCKET)
    ring = Ring(client, 0)
    c.eventfd_write(ring.call_fd, (1 << 64) - 2)
    ring.start()
    assert ring.read(0, PAGE) == b'K' * PAGE


def random_messages() -> None:
    values = [0, 1, 2, 255, 256, PAGE, MIB, c.USER_BASE, c.USER_BASE + PAGE, (1 << 64) - 1]
    for _ in range(150):
        client = Client(SOCKET, 2 * MIB)
        ring = client.ring()
        fds = [client.memory_fd, ring.kick_fd, ring.call_fd]
        try:
            for _ in range(8):
                ring.submit(READ, 0, (DATA, PAGE))
                client.send(chance.choice([*range(1, 19), 21, 24, 25, 31, 32, 36, 37, 38]),
                            struct.pack('5Q', *chance.choices(values, k=5)),
                            *chance.choices(fds, k=chance.choice([1, 1, 1, 0, 2])))
        except Dropped:
            pass
        client.socket.shutdown(socket.SHUT_WR)
        client.await_drop()
        for fd in fds:
            os.close(fd)


globals()[sys.argv[1]](*sys.argv[4:])
