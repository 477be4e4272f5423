"""What a large request costs its sender, and how long it makes another client's STEP wait."""

import statistics
import threading
import time

import numpy as np
from harness import ask, join, main, megabytes, server

from rllink.protocol import encode_frame, get_rllink_message


def chunk(steps):
    return {
        "id": 0,
        "weights_seq_no": 0,
        "observations": np.zeros((steps + 1, 4), np.float32),
        "actions": np.zeros(steps, np.int32),
        "rewards": np.ones(steps, np.float32),
        "terminated": True,
    }


REQUESTS = {
    **{f"{n} MiB of binary data": {"type": "PING", "x": bytes(n * 2**20)} for n in (6, 60)},
    "3.9 million numbers in lists": {"type": "PING", "x": [[0.5] * 1000] * 3900},
    "3.9 million empty maps": {"type": "PING", "x": [{}] * 3_900_000},
    "60 million empty maps, refused": {"type": "PING", "x": [[{}] * 1000] * 60_000},
    "262,144 steps in one chunk": {"type": "EPISODES", "episodes": [chunk(262_144)]},
    "16,384 chunks": {"type": "EPISODES", "episodes": [chunk(1)] * 16_384},
}


def measure(port, frame):
    """Seconds to the reply, and the longest round trip that a bystander saw meanwhile."""
    trips, done = [], threading.Event()

    def bystander():
        with join(port) as sock:
            while not done.is_set():
                started = time.perf_counter()
                ask(sock, type="STEP", agents=[0], observations=[[0, 0, 0, 0]])
                trips.append(time.perf_counter() - started)
                time.sleep(0.002)

    thread = threading.Thread(target=bystander)
    thread.start()
    with join(port) as sock:
        started = time.perf_counter()
        sock.sendall(frame)
        get_rllink_message(sock)
        seconds = time.perf_counter() - started
    time.sleep(0.1)
    done.set()
    thread.join()
    return seconds, max(trips)


def requests():
    yield "Request", "Reply, ms", "Longest wait of another client, ms", "Gateway's peak, MB"
    for name, request in REQUESTS.items():
        frame = encode_frame(request)
        with server("ppo.batch_steps=1000000000") as (process, port):
            time.sleep(4)  # Until the learner has loaded torch.
            runs = [measure(port, frame) for _ in range(3)]
            peak = megabytes(process.pid, "VmHWM")
        reply, wait = (1000 * statistics.median(column) for column in zip(*runs, strict=True))
        yield name, *(f"{x:,.0f}" for x in (reply, wait, peak))


if __name__ == "__main__":
    main(requests)
