import numpy as np
import pytest
import torch

from rllink import Policy, RLlinkError
from rllink.data.actions import ActionSpace
from rllink.data.chunks import Chunk
from rllink.data.spaces import Space
from rllink.server.config.loading import resolve
from rllink.server.learner.algorithms.ppo import PPO
from rllink.server.learner.guard import guarded_update
from rllink.server.learner.models import optimizer
from rllink.server.learner.models.statistics.running_moments import RunningMoments
from rllink.server.policies.untrained import first_policy
from tests.support import BOX, CHOICE, MIXED, plain, random_value

torch.set_num_threads(1)


def make(observation_form=BOX, action_form=CHOICE, settings=None):
    config, rng = resolve(settings or {}), np.random.default_rng(0)
    policy = first_policy(Space(observation_form), ActionSpace(action_form), config, rng)
    return policy, PPO(policy, config, 0)


def published(policy, ppo):
    return policy.remake(1, **ppo.publish())


def rows(policy, observations):
    return np.concatenate([policy.observation_space.read(x, None, "x") for x in observations])


def play(policy, observations, rewards, rng, id=0, **flags):
    observations = rows(policy, observations)
    actions, logps, _ = policy.choose(observations[:-1], None, None, rng)
    return Chunk(id, 0, 0, observations, actions, np.array(rewards, float), logps, **flags)


def noise(policy, rng, steps=64):
    observations = [random_value(policy.observation_space.form, rng) for _ in range(steps + 1)]
    return play(policy, observations, rng.normal(size=steps), rng)


def value(ppo, policy, observation):
    return ppo.critic.predict(ppo.actor.preprocess(rows(policy, [observation])), torch.zeros(1, 0))[
        0
    ]


@pytest.mark.parametrize(
    ("flag", "low", "high"), [("truncated", 9.7, 10.3), ("terminated", 2, 4.1)]
)
def test_a_time_limit_is_not_a_death(flag, low, high):
    policy, ppo = make(settings={"ppo.gamma": 0.9})
    rng = np.random.default_rng(0)
    for _ in range(80):
        ppo.update(
            [play(policy, [[1, 1, 1]] * 6, [1] * 5, rng, i, **{flag: True}) for i in range(8)]
        )
    assert low < value(ppo, policy, [1, 1, 1]) < high


@pytest.mark.parametrize("memory", [0, 4])
def test_a_shared_critic_learns_values_and_the_policy_with_them(memory):
    policy, ppo = make(settings={"network.shared": True, "network.memory": memory})
    rng, good, bad = np.random.default_rng(0), [1, 0, 0], [0, 1, 0]
    for _ in range(40):
        chunks = [play(policy, [x, x], [0], rng, terminated=True) for x in [good, bad] * 16]
        for chunk, base in zip(chunks, [10, -10] * 16, strict=True):
            chunk.rewards[0] = base + 4 * (chunk.actions[0, 0] == 2)
        metrics = ppo.update(chunks)
        policy = published(policy, ppo)
    assert len(list(ppo.critic.parameters())) == 2 and metrics["explained_variance"] > 0.95
    assert policy.player().act(good) == policy.player().act(bad) == 2


def test_the_bootstrap_is_from_the_final_observation():
    policy, ppo = make(settings={"ppo.gamma": 0.5})
    rng = np.random.default_rng(0)
    start, good, bad = [0, 0, 1], [1, 0, 0], [0, 1, 0]
    for _ in range(60):
        ppo.update(
            [
                play(policy, [start, good], [0], rng, 0, truncated=True),
                play(policy, [bad, bad], [-800], rng, 1, terminated=True),
                play(policy, [good, good], [800], rng, 2, terminated=True),
            ]
        )
    assert value(ppo, policy, start) == pytest.approx(400, abs=10)


def test_state_holds_everything():
    policy, ppo = make(action_form=MIXED)
    rng = np.random.default_rng(0)
    ppo.update([noise(policy, rng)])
    policy = published(policy, ppo)
    resumed = PPO(policy, resolve(), 5)
    resumed.load(ppo.state())
    batch = [noise(policy, rng)]
    for each in (ppo, resumed):
        each.rng = np.random.default_rng(1)
        each.update(batch)
    assert plain(resumed.state()) == plain(ppo.state())
    assert plain(resumed.publish()) == plain(ppo.publish())


def test_a_non_finite_update_is_undone():
    policy, ppo = make()
    rng = np.random.default_rng(0)
    assert "weights" in guarded_update(ppo, [noise(policy, rng)])
    before = plain(ppo.state())
    hook = ppo.actor.parameters[0].register_hook(lambda gradient: gradient * np.nan)
    assert guarded_update(ppo, [noise(policy, rng)]).keys() == {"skipped"}
    assert plain(ppo.state()) == before
    hook.remove()
    assert "weights" in guarded_update(ppo, [noise(policy, rng)])


@pytest.mark.parametrize("metrics", [None, {"loss": torch.zeros(2)}])
def test_metrics_that_are_not_numbers_are_named(metrics):
    _, ppo = make()
    ppo.update = lambda chunks: metrics
    with pytest.raises(RLlinkError, match=r"PPO\.update must give a dict of numbers"):
        guarded_update(ppo, [])


def test_the_largest_numbers_that_a_client_may_send_do_no_harm():
    policy, ppo = make()
    rng = np.random.default_rng(0)
    extreme = play(policy, [[3.4e38, 0, 0], [-3.4e38, 0, 0], [0, 0, 0]], [3.4e38, -3.4e38], rng)
    assert "weights" in guarded_update(ppo, [extreme])
    assert Policy.from_wire(plain(published(policy, ppo).form)).act([3.4e38, 1, 1]) in (0, 1, 2)


def test_moments_of_batches_are_those_of_the_whole():
    data = np.random.default_rng(0).normal(9000, 50, (1000, 2))
    moments = RunningMoments((2,))
    for part in np.split(data, [1, 300]):
        moments.update(part)
    np.testing.assert_allclose([moments.mean, moments.variance], [data.mean(0), data.var(0)])


@pytest.mark.parametrize(
    ("settings", "grows"),
    [
        ({}, False),
        ({"ppo.entropy_weight": 0.01}, True),
        ({"ppo.entropy_weight": 0.01, "ppo.box_entropy_share": 0}, False),
    ],
)
def test_a_boxs_noise_earns_the_entropy_bonus_only_if_that_is_asked_for(settings, grows):
    policy, ppo = make(action_form={"type": "box", "shape": [2]}, settings=settings)
    first = policy.heads[0].form["log_std"]
    ppo.update([play(policy, [[1, 1, 1]] * 9, [0] * 8, np.random.default_rng(0), terminated=True)])
    assert np.exp(first) == pytest.approx(0.5)
    assert np.sign(ppo.publish()["heads"][0]["log_std"] - first).tolist() == [grows] * 2


@pytest.mark.parametrize(("action_form", "clipped"), [(BOX, 0), (CHOICE, 1)])
def test_only_choices_are_clipped_around_the_version_that_acted(action_form, clipped):
    policy, ppo = make(action_form=action_form, settings={"ppo.epochs": 1})
    chunk = noise(policy, np.random.default_rng(0))
    chunk.action_logp[:] -= 1
    assert ppo.update([chunk])["clip_fraction"] == clipped


def test_a_solved_game_is_not_unlearned_while_no_advantage_opposes_the_entropy_bonus(monkeypatch):
    """With a shorter memory, Adam forgets the size of the early gradients in fewer updates."""
    monkeypatch.setattr(optimizer, "BETAS", (0.9, 0.95))
    (policy, ppo), rng = make(), np.random.default_rng(0)
    observations, shares = rows(policy, [[0, 0, 0]] * 32), []
    for _ in range(150):
        actions, logps, _ = policy.choose(observations, None, None, rng)
        paid = (actions[:, 0] == 2).astype(float)
        shares.append(paid.mean())
        policy = published(policy, ppo)  # It acts with a lag of one version.
        ppo.update(
            [
                Chunk(i, 0, 0, observations[:2], actions[[i]], paid[[i]], logps[[i]], None, True)
                for i in range(32)
            ]
        )
    assert min(shares[30:]) > 0.9


def test_values_stay_possible_when_short_episodes_drift_outward_until_a_time_limit():
    (policy, ppo), rng = make(), np.random.default_rng(0)
    for _ in range(60):
        paths = rng.normal(size=(16, 1, 3)) * np.arange(1, 7)[:, None]
        costs = np.abs(paths[:, 1:, 0]).clip(max=1)
        chunks = [play(policy, paths[i], -costs[i], rng, i, truncated=True) for i in range(16)]
        assert -1 / (1 - ppo.config.ppo.gamma) < ppo.update(chunks)["value_mean"] <= 0
