"""The value of a team's state: a network that takes a set of members, of any size."""

from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rllink.policy.initializer import WeightInitializer
from rllink.server.learner.models.actor import Actor
from rllink.server.learner.models.critics import StandardizedCritic, network_like
from rllink.server.learner.models.inputs import Observations, action_width
from rllink.server.learner.models.network import Network
from rllink.server.learner.teams.timeline import ABOUT_TO_ACT, DEPARTED, STANDINGS, Timeline
from rllink.wire.tensors import Array

EMBEDDING, HIDDEN = 64, 128


class TeamStates(NamedTuple):
    """S states, which show K different members in P places."""

    members: Observations  # [K], with each one's memory, action and standing among its features.
    member_of_place: Tensor  # int64 [P]
    group_of_place: Tensor  # int64 [P]: twice the state's index, plus 1 for a departed member.
    counts: Tensor  # float32 [S, 2]: how many members live, and how many are shown as departed.


class TeamCritic(StandardizedCritic):
    """Embeds each member with a network like the actor's, and pools the living and the departed."""

    def __init__(self, actor: Actor, rng: np.random.Generator, return_window: float) -> None:
        policy, make = actor.policy, WeightInitializer(rng)
        pooled = 2 * (2 * EMBEDDING + 1)
        layers = [make.layer("dense", (HIDDEN, pooled)), {"op": "relu"}]
        head = Network([], [*layers, make.layer("dense", (1, HIDDEN), gain=0.0)], None)
        super().__init__(head, return_window)
        extra_inputs = policy.memory + action_width(policy.action_space) + len(STANDINGS)
        # A tanh bounds the values, which could otherwise diverge when episodes are cut short.
        self.embedding = network_like(actor.network, extra_inputs, rng, 1.0, EMBEDDING, "tanh")
        # Holding the actor itself would make its parameters the critic's too.
        self._preprocess, self._tensor = actor.preprocess, actor.tensor
        self.to(actor.device)
        actor.normalizer.attach(self.embedding)

    def select(self, timeline: Timeline, states: Array) -> TeamStates:
        """The states with these indexes, as tensors."""
        shown = [timeline.members[state] for state in states.tolist()]
        places = np.fromiter(chain.from_iterable(shown), np.int64)
        members, member_of_place = np.unique(places, return_inverse=True)
        rows, standings = np.divmod(members, len(STANDINGS))
        actions = timeline.actions[rows] * (standings != ABOUT_TO_ACT)[:, None]
        extra = np.hstack([timeline.memories[rows], actions, np.eye(len(STANDINGS))[standings]])
        groups = np.repeat(2 * np.arange(len(shown)), list(map(len, shown)))
        groups += places % len(STANDINGS) == DEPARTED
        counts = np.bincount(groups, minlength=2 * len(shown)).reshape(-1, 2).astype(np.float32)
        counts[:, 0] = [timeline.living[state] for state in states.tolist()]
        observations = self._preprocess(timeline.observations[rows])
        return TeamStates(
            observations.with_features(self._tensor(extra)),
            self._tensor(member_of_place),
            self._tensor(groups),
            self._tensor(counts),
        )

    def forward(self, states: TeamStates) -> Tensor:
        """Standardised values, float32 [S]."""
        embedded = self.embedding(states.members).index_select(0, states.member_of_place)
        groups = states.group_of_place[:, None].expand_as(embedded)
        empty = embedded.new_zeros(states.counts.numel(), EMBEDDING)
        pooled = [
            empty.scatter_reduce(0, groups, embedded, kind, include_self=False)
            for kind in ("mean", "amax")
        ]
        parts = [x.view(len(states.counts), -1) for x in pooled]
        values: Tensor = self.network(Observations(torch.cat([*parts, states.counts.log1p()], 1)))
        return values.squeeze(1)
