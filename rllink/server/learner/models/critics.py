"""The critics: PPO's state-value function, and SAC's pair of Q-functions."""

import numpy as np
import torch
from torch import Tensor, nn

from rllink.policy.initializer import WeightInitializer
from rllink.policy.layers import LAYER_OPS
from rllink.server.learner.models.actor import Actor
from rllink.server.learner.models.inputs import LazyObservations, Observations, rows_per_block
from rllink.server.learner.models.layers import Dense, ReLU
from rllink.server.learner.models.network import Network
from rllink.server.learner.models.statistics.running_moments import RunningMoments
from rllink.wire.tensors import Array

# `predict` takes this many rows at a time, because images grow fourfold when they become floats.
PREDICTION_ROWS = 1024


class StandardizedCritic(nn.Module):
    """Predicts standardised returns, so that the size of rewards does not matter.

    Their mean and std are those of about the last `return_window` steps. The predictions come from
    the output layer of `network`.
    """

    def __init__(self, network: Network, return_window: float) -> None:
        super().__init__()
        self.network = network
        self.return_moments = RunningMoments(max_count=return_window)

    def update_scale(self, returns: Array, mean_error: float) -> None:
        """Take `returns` [N] into the mean and std, and rescale the output layer, as PopArt does.

        Every prediction then moves by `mean_error`, the mean of returns less values, and by nothing
        else. Gradient steps would take long to make that simplest of corrections.
        """
        moments, layer = self.return_moments, self.network.output_layer
        assert isinstance(layer, Dense)
        old_mean, old_std = moments.mean, moments.std
        moments.update(returns)
        scale = float(old_std / moments.std)
        shift = float((old_mean + mean_error - moments.mean) / moments.std)
        layer.weight.detach().mul_(scale)
        layer.bias.detach().mul_(scale).add_(shift)

    def reset(self) -> None:
        """Forget the scale of returns, and predict 0 everywhere as a new critic does."""
        self.return_moments.reset()
        for parameter in self.network.output_layer.parameters():
            parameter.detach().zero_()

    def standardize(self, returns: Array) -> Array:
        """`returns` in the units that `forward` predicts."""
        return np.asarray((returns - self.return_moments.mean) / self.return_moments.std)

    def unstandardize(self, values: Tensor) -> Array:
        """What `forward` predicts, in the units of the rewards, float64."""
        moments = self.return_moments
        return np.asarray(moments.mean + moments.std * values.double().numpy(force=True))


class ValueCritic(StandardizedCritic):
    """V(s). A `shared` critic is only an output layer on the actor's features.

    Otherwise it has a network of its own, with no GRU, and reads the actor's memory as more input.
    That network's hidden layers have this `activation`, or the same as the actor's.
    """

    def __init__(
        self,
        actor: Actor,
        rng: np.random.Generator,
        return_window: float,
        shared: bool,
        activation: str,
    ) -> None:
        if shared:
            width = actor.policy.network.output_layer["weight"].shape[1]
            output_layer = WeightInitializer(rng).layer("dense", (1, width), gain=0.0)
            network = Network([], [output_layer], None)
        else:
            network = network_like(
                actor.network, actor.policy.memory, rng, 0.0, activation=activation
            )
            if activation == "relu":
                _bound_outputs(network)
            actor.normalizer.attach(network)
        super().__init__(network, return_window)
        self._shared, self._recurrent = shared, bool(actor.policy.memory)
        # Holding the actor itself would make its parameters the critic's too.
        self._actor_features = actor.network.features
        self._block_rows = min(PREDICTION_ROWS, rows_per_block(actor.policy))
        if actor.policy.network.attends:  # Each of a row's items takes as much memory as a row.
            self._block_rows = min(self._block_rows, PREDICTION_ROWS // 4)
        self.to(actor.device)

    def forward(
        self, observations: Observations, memories: Tensor, actor_features: Tensor | None = None
    ) -> Tensor:
        """Standardised values, float32 [N].

        `memories` [N, memory] are the actor's GRU states after these observations. A caller that
        has run the actor on them passes its `actor_features`, which a shared critic then reuses.
        """
        if self._shared:
            if actor_features is None:
                actor_features = (
                    memories if self._recurrent else self._actor_features(observations).x
                )
            values: Tensor = self.network.output_layer(actor_features)
        else:
            inputs = observations.with_features(memories) if self._recurrent else observations
            values = self.network(inputs)
        return values.squeeze(1)

    def predict(self, observations: Observations | LazyObservations, memories: Tensor) -> Array:
        """Values in the units of the game's rewards, float64 [N]."""
        blocks = observations.split(self._block_rows), torch.split(memories, self._block_rows)
        with torch.no_grad():
            values = torch.cat([self(*block) for block in zip(*blocks, strict=True)])
        return self.unstandardize(values)


class DoubleQCritic(nn.Module):
    """Two independent estimates of Q(s, a) for continuous actions, each shaped like the actor."""

    def __init__(self, actor: Actor, rng: np.random.Generator) -> None:
        super().__init__()
        action_columns = actor.policy.action_space.columns
        self.q1 = network_like(actor.network, action_columns, rng, output_gain=0.1)
        self.q2 = network_like(actor.network, action_columns, rng, output_gain=0.1)
        actor.normalizer.attach(self.q1, self.q2)
        self.to(actor.device)

    def forward(self, observations: Observations, actions: Tensor) -> tuple[Tensor, Tensor]:
        """Both estimates, each float32 [N], for `actions` [N, columns] from -1 to 1."""
        inputs = observations.with_features(actions)
        # Calling `forward` directly saves the cost of two module calls, three times in each step.
        return self.q1.forward(inputs).squeeze(1), self.q2.forward(inputs).squeeze(1)


def _bound_outputs(network: Network) -> None:
    """Put a layer normalisation before the last ReLU (Ba and others, 2016).

    An episode that is cut short is bootstrapped from its last state, which may lie further out than
    the others. Without a bound, a ReLU network extrapolates there, learns from its own guess, and
    diverges.
    """
    layers, output_layer = network.hidden_layers, network.output_layer
    assert isinstance(output_layer, Dense)
    if len(layers) > 1 and isinstance(layers[-1], ReLU):
        layers.insert(-1, nn.LayerNorm(output_layer.in_features, elementwise_affine=False))


def network_like(
    template: Network,
    extra_inputs: int,
    rng: np.random.Generator,
    output_gain: float,
    outputs: int = 1,
    activation: str = "same",
) -> Network:
    """A new network with the shape of `template`, but with more inputs, no GRU and these outputs.

    A user's module starts as a copy, since only its own constructor knows how to initialise it.
    """
    initializer = WeightInitializer(rng)
    encoders, template_layers = template.publish()
    for encoder in encoders:
        encoder["layers"] = initializer.like(encoder["layers"])
    layers = [form for form in template_layers if form["op"] == "module"]
    for form in template_layers:
        if form["op"] == "attend":
            hidden, context = form["context_weight"].shape
            shape = hidden, len(form["mean"]), context + extra_inputs
            inner = initializer.like(form["layers"])
            layers.append(form | initializer.attend(*shape, inner, form["queries"].shape))
    *hidden_layers, _ = plain = [x for x in template_layers if x["op"] in LAYER_OPS]
    width = plain[0]["weight"].shape[1] + extra_inputs
    for form in hidden_layers:
        if form["op"] == "dense":
            layers.append(initializer.layer("dense", (len(form["bias"]), width)))
            width = len(form["bias"])
        elif form["op"] != "gru":
            is_replaced = activation != "same" and form["op"] in ("tanh", "relu")
            layers.append({"op": activation} if is_replaced else form)
    layers.append(initializer.layer("dense", (outputs, width), output_gain))
    return Network(encoders, layers, template.clip, template.space)
