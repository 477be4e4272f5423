"""Each step reaches the server once or is counted as dropped, and the client learns of the end."""

from collections import defaultdict

import numpy as np
import pytest

import rllink
import rllink.protocol
from rllink.client import connection
from rllink.client.background import uploader
from tests.client.scripted import ScriptedServer
from tests.support import BOX, spaces, until

both_clients = pytest.mark.parametrize("join", [rllink.connect, rllink.BackgroundClient])
REFUSAL = rllink.ProtocolError("limit_exceeded", "no room").reply()
SMALL_FRAMES = {"limits.frame_bytes": 30_000, "network.hidden": [2]}  # 14 steps in an upload.


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(uploader, "RETRY_SECONDS", 0.01)


def play_episode(client, steps=4):
    agent = client.agent()
    for _ in range(steps):
        agent.act([0, 0, 0], 1)
    agent.end([0, 0, 0], 1)


def play_frame_of_many(client):
    """One flush of 40 steps, in which every other agent has finished."""
    client.step(range(40), np.zeros((40, 3)))
    client.step(range(40), np.zeros((40, 3)), terminated=np.arange(40) % 2)


def mishandle_upload(server, number, reply=None, applied=False):
    def script(request, answer):
        if not request.get("episodes") or len(server.uploads) != number:
            return answer()
        if applied:
            answer()
        return reply

    server.script = script


@both_clients
@pytest.mark.parametrize("failed", [False, True])
def test_it_learns_why_the_run_ended(server, join, failed, caplog):
    with join(server.address, **spaces()) as client:
        assert (client.stop_reason, client.failed) == (None, False)
        server.stop_after(0, "the disk\x1b[2J is full", failed)
        until(lambda: client.next_task() or client.stopped)
    assert (client.stop_reason, client.failed) == ("the disk\\x1b[2J is full", failed)
    assert caplog.text.count("the run failed: the disk") == failed


def test_a_stop_from_the_first_release_has_no_reason(server):
    with rllink.connect(server.address, **spaces()) as client:
        server.script = lambda request, answer: answer() | {"stop": True}
        client.next_task()
    assert (client.stopped, client.stop_reason, client.failed) == (True, None, False)


def test_a_remote_client_does_not_wait_for_a_server_that_stopped_and_left(server):
    asked = []

    def stop_and_hang_up(request, answer):
        asked.append(request["type"])
        if request["type"] != "STEP":
            raise ConnectionError
        return answer() | {"stop": True}

    with rllink.connect(server.address, **spaces(), inference="remote", timeout=5) as client:
        server.script = stop_and_hang_up
        play_episode(client)
        assert client.stopped
    assert asked == ["STEP", "EPISODES_AND_GET_STATE"]


@both_clients
@pytest.mark.parametrize("refused", [1, 2, 3])
def test_the_steps_of_a_refused_upload_are_counted(join, refused):
    with ScriptedServer(SMALL_FRAMES) as server:
        mishandle_upload(server, refused, REFUSAL)
        with join(server.address, **spaces()) as client:
            if join is rllink.connect:
                with pytest.raises(rllink.ProtocolError, match="no room"):
                    play_frame_of_many(client)
            else:
                play_frame_of_many(client)
            play_episode(client)
        assert server.steps == 14 * (refused - 1) + 4
        assert server.steps + client.steps_dropped == 44


@pytest.mark.parametrize("applied", [False, True])
@pytest.mark.parametrize("unanswered", [1, 2])
def test_an_upload_that_is_unanswered_at_a_disable_counts_once(applied, unanswered):
    with ScriptedServer(SMALL_FRAMES) as server:
        mishandle_upload(server, unanswered, applied=applied)
        with rllink.BackgroundClient(server.address, **spaces()) as client:
            play_frame_of_many(client)
            until(lambda: len(server.uploads) == unanswered)
            client.disable()
            client.enable()
            play_episode(client)
        assert (server.steps, client.steps_dropped) == (44, 0)


def test_an_unanswered_upload_is_not_repeated_once_its_session_is_forgotten():
    with ScriptedServer({"limits.session_seconds": 0}) as server:
        mishandle_upload(server, 1, applied=True)
        with rllink.BackgroundClient(server.address, **spaces()) as client:
            client.step(range(300), np.zeros((300, 3)))
            client.step(range(300), np.zeros((300, 3)), terminated=[True] * 300)
            until(lambda: server.uploads)
            client.disable()
            until(lambda: not server.bench.clients.connected)
            client.enable()
        assert (server.steps, client.steps_dropped) == (300, 300)


def test_an_upload_that_ctrl_c_broke_off_counts_once(server, monkeypatch):
    def interrupted(sock):
        monkeypatch.undo()
        connection.receive(sock)
        raise KeyboardInterrupt

    with rllink.connect(server.address, **spaces()) as client:
        play_episode(client)
        monkeypatch.setattr(connection, "receive", interrupted)
        with pytest.raises(KeyboardInterrupt):
            client.status()
        client.next_task()
    assert (len(server.uploads), server.steps, client.steps_dropped) == (2, 4, 0)


def test_steps_that_an_exception_leaves_unsent_are_counted(server):
    with pytest.raises(ZeroDivisionError), rllink.connect(server.address, **spaces()) as client:
        play_episode(client)
        raise ZeroDivisionError
    assert server.steps + client.steps_dropped == 4


@both_clients
def test_a_split_flush_is_not_ordered_by_who_finished(join):
    orders = []
    for finisher in (0, 1):
        with ScriptedServer(SMALL_FRAMES) as server, join(server.address, **spaces()) as client:
            client.step(range(40), np.zeros((40, 3)))
            client.step(range(40), np.ones((40, 3)), terminated=np.arange(40) % 2 == finisher)
            client.close()
        assert len(server.uploads) == 3
        orders.append([chunk["id"] for upload in server.uploads for chunk in upload])
    assert orders[0] == orders[1]


def test_a_split_flush_keeps_each_agents_order():
    with (
        ScriptedServer(SMALL_FRAMES) as server,
        rllink.connect(server.address, **spaces()) as client,
    ):
        for t in range(12):  # Each agent's episodes last one step, and its reward counts them.
            client.step(range(5), np.zeros((5, 3)), [t] * 5, terminated=[t % 2] * 5)
    rewards = defaultdict(list)
    for chunk in (chunk for upload in server.uploads for chunk in upload):
        rewards[chunk["id"]] += rllink.protocol.read_tensor(chunk["rewards"]).tolist()
    assert rewards == {agent: [1, 3, 5, 7, 9, 11] for agent in range(5)}


@pytest.mark.parametrize("silent_at", ["PING", "POLL"])
def test_a_silent_server_is_logged_before_the_client_gives_up(silent_at, monkeypatch, caplog):
    monkeypatch.setattr(connection, "WARN_AFTER_SECONDS", 0.05)
    with ScriptedServer({"flow.max_hold_seconds": 0}) as server:
        server.script = lambda request, answer: None if request["type"] == silent_at else answer()
        with (
            pytest.raises(rllink.ConnectionTimeout),
            rllink.connect(server.address, timeout=0.3) as x,
        ):
            x.next_task()
    assert f"the server at {server.address} has been silent" in caplog.text


def test_a_start_is_not_declared_to_a_server_that_would_ignore_it(server):
    def ping(**extra):
        part = {"type": "multi_discrete", "nvec": [2, 11]} | extra
        return {"policies": {"default": spaces(BOX, {"type": "tuple", "spaces": [part]})}}

    def open(ping):
        connection.Connection(server.address, ping, 30, None, False).close()

    pong = {"type": "PONG", "protocol_version": "1.0", "max_frame_bytes": 10**6}
    server.script = lambda request, answer: pong
    open(ping())
    with pytest.raises(rllink.ProtocolError, match=r"`start` needs RLlink 1\.1"):
        open(ping(start=[0, 25]))
    pong["protocol_version"] = "1.1"
    open(ping(start=[0, 25]))
