"""The options of the commands that play a Gymnasium environment."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])


def play_options(envs: int) -> Callable[[F], F]:
    """Gives the command `inference` and `envs`."""
    inference = click.option(
        "--inference",
        type=click.Choice(["local", "remote"]),
        default="local",
        show_default=True,
        help="Run the policy in the simulator, or on the server.",
    )
    copies = click.option(
        "--envs",
        type=click.IntRange(1, 4096),
        default=envs,
        show_default=True,
        help="Copies of a Gymnasium environment to play at once, which is faster.",
    )
    return lambda function: inference(copies(function))
