"""The gateway: round trips, a thousand clients, images, and ten times as much of each."""

import asyncio
import multiprocessing
import resource
import selectors
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, closing, contextmanager

import numpy as np
from harness import (
    SEEDS,
    ask,
    cpu_seconds,
    join,
    learner_pid,
    main,
    megabytes,
    server,
    spread,
    status,
)

from rllink.protocol import encode_frame

IMAGE = {"type": "box", "shape": [84, 84, 4], "dtype": "uint8"}
EPISODE_FRAMES = 200


def step_frames(agents):
    """An episode's requests, encoded beforehand so that the client costs next to nothing."""
    rng, frames = np.random.default_rng(0), []
    for frame in range(1, EPISODE_FRAMES + 1):
        observations = rng.normal(size=(agents, 4)).astype(np.float32)
        request = {"type": "STEP", "agents": list(range(agents)), "observations": observations}
        request["rewards"] = np.ones(agents, np.float32)
        request |= {"truncated": [True] * agents} if frame == EPISODE_FRAMES else {}
        frames.append(encode_frame(request))
    return frames


def read(sock):
    data = sock.recv(2**16)
    while len(data) < 8 or len(data) < 8 + int(data[:8]):
        data += sock.recv(2**16)
    assert b"ERROR" not in data[:24], data
    return data


def round_trips(sock, frames, count):
    times = []
    for i in range(count):
        started = time.perf_counter()
        sock.sendall(frames[i % len(frames)])
        read(sock)
        times.append(1e6 * (time.perf_counter() - started))
    return np.percentile(times, [50, 99])


async def echo_by_streams(listener):
    async def answer(reader, writer):
        while header := await reader.read(8):
            writer.write(header + await reader.readexactly(int(header)))
            await writer.drain()

    await (await asyncio.start_server(answer, sock=listener)).serve_forever()


async def echo_by_protocol(listener):
    class Echo(asyncio.Protocol):
        def connection_made(self, transport):
            self.data_received = transport.write

    await (await asyncio.get_running_loop().create_server(Echo, sock=listener)).serve_forever()


def sink(listener):
    sock, buffer = listener.accept()[0], bytearray(2**27)
    while header := sock.recv(8, socket.MSG_WAITALL):
        sock.recv_into(buffer, int(header), socket.MSG_WAITALL)
        sock.sendall(b"00000000")


@contextmanager
def bare(serve):
    """A connection to another process, which runs `serve`."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        # Or glibc maps new pages for each of asyncio's reads, which slows an echo.
        bytearray(2**24)
        process = multiprocessing.Process(target=lambda: serve(listener), daemon=True)
        process.start()
        with socket.create_connection(listener.getsockname()) as sock:
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            yield sock
            process.kill()


def warm_up(sock, frames):
    while not status(sock)["updates"]:
        round_trips(sock, frames, EPISODE_FRAMES)


def latency():
    def echo(serve):
        with bare(lambda listener: asyncio.run(serve(listener))) as sock:
            return round_trips(sock, step_frames(1), 20_000)

    def steps(agents):
        # Realtime, or many agents would only measure the wait for the learner.
        with server() as (_, port), closing(join(port, realtime=agents > 1)) as sock:
            warm_up(sock, frames := step_frames(agents))
            return round_trips(sock, frames, 20_000 if agents == 1 else 2000)

    measures = {
        "An echo on asyncio's streams": lambda: echo(echo_by_streams),
        "An echo on a bare asyncio protocol": lambda: echo(echo_by_protocol),
        "STEP, 1 agent": lambda: steps(1),
        "STEP, 256 agents": lambda: steps(256),
    }
    yield "Round trip", "Median, µs", "99th percentile, µs"
    runs = np.array([[measure() for measure in measures.values()] for _ in SEEDS])
    for i, name in enumerate(measures):
        yield name, spread(runs[:, i, 0], 0), spread(runs[:, i, 1], 0)


def crowd_of(clients, requests=60_000):
    """The gateway's µs of processor for each step, and its peak MB. Any ERROR raises."""
    frames = step_frames(1)
    with server() as (process, port), ExitStack() as stack, selectors.DefaultSelector() as selector:
        socks = [stack.enter_context(join(port)) for _ in range(clients)]
        warm_up(socks[0], frames)
        before, sent = cpu_seconds(process.pid), dict.fromkeys(socks, 1)
        for sock in socks:
            selector.register(sock, selectors.EVENT_READ)
            sock.sendall(frames[0])
        while selector.get_map():
            for key, _ in selector.select():
                read(sock := key.fileobj)
                if sent[sock] == requests // clients:
                    selector.unregister(sock)
                else:
                    sock.sendall(frames[sent[sock] % EPISODE_FRAMES])
                    sent[sock] += 1
        spent = cpu_seconds(process.pid) - before
        return 1e6 * spent / requests, megabytes(process.pid, "VmHWM")


def crowd():
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    yield "Clients", "Gateway's processor time for a step, µs", "Gateway's peak, MB"
    sizes = 1, 10, 100, 1000
    runs = np.array([[crowd_of(clients) for clients in sizes] for _ in SEEDS])
    for i, clients in enumerate(sizes):
        yield f"{clients:,}", spread(runs[:, i, 0], 0), spread(runs[:, i, 1], 0)


def image_frame(steps):
    rng = np.random.default_rng(0)
    observations = rng.integers(256, size=(steps + 1, *IMAGE["shape"]), dtype=np.uint8)
    chunk = {"id": 0, "weights_seq_no": 0, "observations": observations, "truncated": True}
    chunk |= {"actions": np.zeros(steps, np.int32), "rewards": np.zeros(steps)}
    return encode_frame({"type": "EPISODES", "episodes": [chunk]})


def send_all(sock, frame, count):
    for _ in range(count):
        sock.sendall(frame)
        read(sock)


def images():
    def copy(frame, count, _):
        with bare(sink) as sock:
            send_all(sock, frame, 1)
            started = time.perf_counter()
            send_all(sock, frame, count)
            return time.perf_counter() - started, None

    def into_replay(frame, count, steps):
        """DQN that never starts to learn, so that only the way there is timed."""
        settings = "run.algorithm=dqn", "dqn.start_steps=1000000000", "dqn.batch_steps=1000"
        with (
            server(*settings, "replay.steps=2048") as (process, port),
            closing(join(port, IMAGE)) as sock,
        ):
            for _ in range(2):  # The first time, the learner loads and the replay gets its memory.
                started = time.perf_counter()
                send_all(sock, frame, count)
                while status(sock)["steps_waiting"]:
                    ask(sock, type="POLL", wait=0.002)
            assert status(sock)["steps_trained"] == 2 * count * steps
            return time.perf_counter() - started, megabytes(process.pid, "VmHWM")

    yield "Steps in a frame", "Bare copy, MB/s", "To the learner, MB/s", "Gateway's peak, MB"
    for steps in (25, 250):
        frame, count = image_frame(steps), 25_000 // steps
        runs = [[measure(frame, count, steps) for measure in (copy, into_replay)] for _ in SEEDS]
        rates = (spread([len(frame) * count / 1e6 / run[i][0] for run in runs], 0) for i in (0, 1))
        yield steps, *rates, spread([run[1][1] for run in runs], 0)


def run_of(steps, seed):
    """Its seconds, its final return, and the peak MB of the gateway and the learner."""
    started = time.perf_counter()
    with server(f"run.seed={seed}") as (process, port):
        play = ["run", "CartPole-v1", "--envs=8", f"--steps={steps}", f"--seed={seed}"]
        play += [f"--address=127.0.0.1:{port}"]
        subprocess.check_output([sys.executable, "-m", "rllink", *play])
        peaks = (megabytes(pid, "VmHWM") for pid in (process.pid, learner_pid(process.pid)))
        with join(port, observer=True, policies=None) as sock:
            return time.perf_counter() - started, status(sock)["return_mean"], *peaks


def run_length():
    yield "Steps of CartPole", "Seconds", "Final return", "Gateway's peak, MB", "Learner's peak, MB"
    for steps in (100_000, 1_000_000):
        seconds, *others = zip(*(run_of(steps, seed) for seed in SEEDS), strict=True)
        yield f"{steps:,}", spread(seconds, 1), *(spread(x, 0) for x in others)


if __name__ == "__main__":
    main(latency, crowd, images, run_length)
