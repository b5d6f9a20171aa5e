"""An ssh ProxyCommand that delays what it sends: slow_link.py SOURCE ADDRESS PORT SECONDS.

Not every kernel has netem. Another source address than the machine's usual one stands in for NAT.
"""

import os
import queue
import socket
import sys
import threading
import time


def relay(source, address, port, delay):
    link = socket.create_connection((address, port), source_address=(source, 0))
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    under_way = queue.SimpleQueue()

    def take():
        while data := os.read(0, 1 << 16):
            under_way.put((time.monotonic() + delay, data))
        os._exit(0)

    def deliver():
        while True:
            due, data = under_way.get()
            time.sleep(max(0, due - time.monotonic()))
            link.sendall(data)

    for job in (take, deliver):
        threading.Thread(target=job, daemon=True).start()
    while data := link.recv(1 << 16):
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    relay(sys.argv[1], sys.argv[2], int(sys.argv[3]), float(sys.argv[4]))
