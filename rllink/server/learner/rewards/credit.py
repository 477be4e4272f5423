"""The advantage that each of PPO's actions has for the reward signals.

Each signal has a critic of its own, so that the game's critic is spared that signal's drift.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from torch.nn import functional

from rllink.data.chunks import Chunk
from rllink.server.config.schema import PPO
from rllink.server.learner.experience.advantages import estimate_advantages
from rllink.server.learner.experience.batch import Batch
from rllink.server.learner.experience.steps import Steps
from rllink.server.learner.models.actor import Actor
from rllink.server.learner.models.critics import ValueCritic
from rllink.server.learner.models.optimizer import Adam
from rllink.server.learner.models.statistics.running_moments import RunningMoments
from rllink.server.learner.models.user_module import Buffers
from rllink.server.learner.rewards.weighted import WeightedSignal
from rllink.wire.tensors import Array


class SignalCritic:
    def __init__(
        self, actor: Actor, settings: PPO, rng: np.random.Generator, return_window: float
    ) -> None:
        self._actor, self._settings, self._rng = actor, settings, rng
        critic = ValueCritic(actor, rng, return_window, shared=False, activation="tanh")
        self._critic = critic
        self._optimizer = Adam(critic.parameters(), settings.learning_rate, settings.max_grad_norm)
        self.parts: dict[str, Any] = {
            "critic": self._optimizer,
            "returns": critic.return_moments,
            "buffers": Buffers(critic),
        }

    def advantages(self, chunks: Sequence[Chunk], batch: Batch, rewards: Array) -> Array:
        """Train the critic on the signal's `rewards` [N], and give each step's advantage."""
        settings, critic = self._settings, self._critic
        values = critic.predict(batch.observations, batch.memories)
        final_values = critic.predict(batch.final_observations, batch.final_memories)
        advantages = estimate_advantages(
            chunks, values, final_values, settings.gamma, settings.gae_lambda, rewards=rewards
        )
        critic.update_scale(values + advantages, advantages.mean())
        targets = self._actor.tensor(critic.standardize(values + advantages))
        epochs = math.ceil(settings.epochs / 2)  # A signal drifts, so a close fit is wasted.
        for minibatch in batch.shuffled(settings.minibatch_steps, epochs, self._rng):
            predicted = critic(minibatch.observations, minibatch.memories)
            self._optimizer.minimize(functional.mse_loss(predicted, targets[minibatch.rows]))
        return advantages


class SignalCredit:
    def __init__(
        self, actor: Actor, settings: PPO, rng: np.random.Generator, return_window: float
    ) -> None:
        self._space = actor.policy.observation_space
        self._new_critic = partial(SignalCritic, actor, settings, rng, return_window)
        self._critics: dict[WeightedSignal, SignalCritic] = {}
        self._game_advantages = RunningMoments(max_count=return_window)
        self.metrics: dict[str, float] = {}

    def add(self, signal: WeightedSignal) -> dict[str, Any]:
        """Gives the parts that checkpoints must now hold too."""
        critic = self._critics[signal] = self._new_critic()
        parts = {f"signal_{signal.name}_{key}": part for key, part in critic.parts.items()}
        return parts | {"advantages": self._game_advantages}

    def advantages(
        self, chunks: Sequence[Chunk], batch: Batch, advantages: Array, rewards: Array
    ) -> Array:
        """The sum over the signals, [N], scaled to the game's own `advantages` and `rewards`."""
        steps, total = Steps.of(self._space, chunks), np.zeros(len(batch))
        # A batch that missed a rare reward has small advantages, so earlier batches count too.
        self._game_advantages.update(advantages - advantages.mean())
        size = float(np.sqrt(self._game_advantages.variance)) or 1.0
        for signal, critic in self._critics.items():
            signal_rewards, metrics = signal.update(steps)
            own = critic.advantages(chunks, batch, signal_rewards)
            if own.std():
                total += signal.scale(size / own.std(), rewards) * own
            self.metrics |= metrics
        return total
