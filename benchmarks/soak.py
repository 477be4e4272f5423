"""Memory while clients offer far more than the learner can take.

Two realtime clients, which are never held, upload without pause, and two others wait their turn.
Each drops its connection now and then, leaving an episode open.
"""

import threading
import time

import numpy as np
from harness import ask, join, learner_pid, main, megabytes, server, status

STEPS, SIZE = 256, 16
SAMPLES, SAMPLE_SECONDS = 6, 30
SPACE = {"type": "box", "shape": [SIZE]}


def client(port, realtime, done):
    rng = np.random.default_rng(0)
    chunk = {
        "id": 0,
        "observations": rng.normal(size=(STEPS + 1, SIZE)).astype(np.float32),
        "actions": rng.integers(2, size=STEPS),
        "rewards": np.zeros(STEPS),
    }
    while not done.is_set():
        with join(port, SPACE, realtime=realtime) as sock:
            have, episodes = {}, []
            for seq in range(200 if realtime else 10):
                request = {"episodes": episodes, "have": have, "seq": seq}
                news = ask(sock, type="EPISODES_AND_GET_STATE", **request)["policies"]
                have |= {name: policy["weights_seq_no"] for name, policy in news.items()}
                episodes = [chunk | {"weights_seq_no": have["default"], "truncated": seq % 2}]


def overload():
    yield "Seconds", "Steps accepted", "Steps trained", "Gateway, MB", "Learner, MB"
    done = threading.Event()
    # More epochs slow the learner, and a short memory lets lost sessions reach their plateau.
    with server("ppo.epochs=24", "limits.session_seconds=10") as (process, port):
        threads = [threading.Thread(target=client, args=(port, i < 2, done)) for i in range(4)]
        for thread in threads:
            thread.start()
        try:
            for sample in range(1, SAMPLES + 1):
                time.sleep(SAMPLE_SECONDS)
                with join(port, SPACE) as sock:
                    now = status(sock)
                memory = map(megabytes, (process.pid, learner_pid(process.pid)))
                cells = sample * SAMPLE_SECONDS, now["env_steps"], now["steps_trained"], *memory
                yield [f"{x:,.0f}" for x in cells]
        finally:
            done.set()
            for thread in threads:
                thread.join()


if __name__ == "__main__":
    main(overload)
