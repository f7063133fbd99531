"""Learn to swing a pendulum up and hold it there, with a motor too weak to lift it directly.

Five small graphs take turns over the same weights: one acts, one each trains the critics, the actor and the
temperature, and one moves the target critics with ``assign``.

Haarnoja et al., "Soft Actor-Critic Algorithms and Applications", arXiv:1812.05905, 2018.
"""

import argparse
import math
import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray
from tqdm import tqdm

import nnabla as nn
import nnabla.functions as F
import nnabla.parametric_functions as PF
import nnabla.solvers as S

WIDTH = 256
BATCH = 128
PENDULUMS = 32
EPISODE = 100
DISCOUNT = 0.97
LEARNING_RATE = 2e-3
TARGET_RATE = 0.05
TARGET_ENTROPY = -1.0


class Result(NamedTuple):
    first_loss: float
    score: float  # mean return from new starts
    baseline: float  # with the motor off


# ---------------------------------------------------------------- the task


class Pendulums:
    """Rods of unit mass and length, which start at random. The angle is 0 at the top."""

    def __init__(self, rng: np.random.RandomState) -> None:
        self.angle = rng.uniform(-np.pi, np.pi, PENDULUMS)
        self.speed = rng.uniform(-1, 1, PENDULUMS)

    def observe(self) -> NDArray[Any]:
        return np.stack([np.cos(self.angle), np.sin(self.angle), self.speed / 4], axis=1)

    def step(self, action: NDArray[Any]) -> NDArray[Any]:
        """Applies actions in [-1, 1] for a twentieth of a second, and returns the rewards."""
        torque = 2 * action[:, 0]
        reward = -(self.angle**2 + 0.1 * self.speed**2 + 0.001 * torque**2)
        self.speed = np.clip(self.speed + (15 * np.sin(self.angle) + 3 * torque) / 20, -8, 8)
        self.angle = (self.angle + self.speed / 20 + np.pi) % (2 * np.pi) - np.pi
        return reward[:, None]


# ---------------------------------------------------------------- the agent


def perceptron(x: nn.Variable, outputs: int, name: str, frozen: bool) -> nn.Variable:
    with nn.parameter_scope(name):
        for layer in ("first", "second"):
            x = F.relu(PF.affine(x, WIDTH, fix_parameters=frozen, name=layer))
        return PF.affine(x, outputs, fix_parameters=frozen, name="last")


def actor(state: nn.Variable, noise: nn.Variable, frozen: bool) -> tuple[nn.Variable, nn.Variable]:
    """The action tanh(mean + deviation * noise), and the logarithm of its density."""
    output = perceptron(state, 2, "actor", frozen)
    mean, log_deviation = output[:, :1], F.clip_by_value(output[:, 1:], -5, 2)
    action = F.tanh(mean + F.exp(log_deviation) * noise)
    log_gaussian = -0.5 * noise**2 - log_deviation - 0.5 * math.log(2 * math.pi)
    return action, log_gaussian - F.log(1 + 1e-6 - action**2)


def critics(
    state: nn.Variable, action: nn.Variable, scope: str, frozen: bool
) -> tuple[nn.Variable, nn.Variable]:
    """Two estimates of the return. The smaller is used, since a maximised estimate tends to be too high."""
    x = F.concatenate(state, action, axis=1)
    return perceptron(x, 1, f"{scope}/a", frozen), perceptron(x, 1, f"{scope}/b", frozen)


def parameters(scope: str) -> dict[str, nn.Variable]:
    with nn.parameter_scope(scope):
        return nn.get_parameters()


def move_targets(rate: float) -> nn.Variable:
    """A graph whose forward pass moves each weight of the target critics towards the trained one."""
    trained, targets = parameters("critic"), parameters("target")
    return F.sink(*(F.assign(w, (1 - rate) * w + rate * trained[name]) for name, w in targets.items()))


class Agent:
    def __init__(self, rng: np.random.RandomState) -> None:
        self.rng = rng
        self.observation, self.exploration = nn.Variable((PENDULUMS, 3)), nn.Variable((PENDULUMS, 1))
        self.action, _ = actor(self.observation, self.exploration, frozen=True)

        self.transitions = [nn.Variable((BATCH, size)) for size in (3, 1, 1, 3)]
        self.noises = [nn.Variable((BATCH, 1)), nn.Variable((BATCH, 1))]
        state, action, reward, next_state = self.transitions
        log_temperature = nn.parameter.get_parameter_or_create(
            "temperature/log", (1, 1), np.full((1, 1), -1.0)
        )
        temperature = F.exp(log_temperature).apply(need_grad=False)

        next_action, next_log_p = actor(next_state, self.noises[0], frozen=True)
        next_value = F.minimum2(*critics(next_state, next_action, "target", frozen=True))
        target = reward + DISCOUNT * (next_value - temperature * next_log_p)
        errors = [F.squared_error(value, target) for value in critics(state, action, "critic", frozen=False)]

        new_action, log_p = actor(state, self.noises[1], frozen=False)
        value = F.minimum2(*critics(state, new_action, "critic", frozen=True))
        # The temperature's graph starts from the densities that the actor's pass leaves behind.
        log_p.persistent = True
        entropy = -F.mean(log_p.get_unlinked_variable(need_grad=False))

        self.losses = {
            "critic": F.mean(errors[0] + errors[1]),
            "actor": F.mean(temperature * log_p - value),
            "temperature": F.mean(log_temperature) * (entropy - TARGET_ENTROPY),
        }
        self.solvers = {scope: S.Adam(LEARNING_RATE) for scope in self.losses}
        for scope, solver in self.solvers.items():
            solver.set_parameters(parameters(scope))
        move_targets(1).forward()
        self.follow = move_targets(TARGET_RATE)

    def act(self, observation: NDArray[Any], explore: bool) -> NDArray[Any]:
        self.observation.d = observation
        self.exploration.d = self.rng.randn(PENDULUMS, 1) if explore else 0
        self.action.forward(clear_buffer=True)
        return self.action.d.copy()

    def learn(self, batch: NDArray[Any]) -> float:
        """One update from rows of (state, action, reward, next state). Returns the critics' loss."""
        for variable, columns in zip(self.transitions, np.split(batch, [3, 4, 5], axis=1), strict=True):
            variable.d = columns
        for noise in self.noises:
            noise.d = self.rng.randn(BATCH, 1)
        for scope, loss in self.losses.items():
            self.solvers[scope].zero_grad()
            loss.forward(clear_no_need_grad=True)
            loss.backward(clear_buffer=True)
            self.solvers[scope].update()
        self.follow.forward(clear_buffer=True)
        return float(self.losses["critic"].d)


# ---------------------------------------------------------------- the program


def train(agent: Agent, steps: int, rng: np.random.RandomState) -> tuple[list[float], list[float]]:
    """Returns each step's loss and each episode's mean return."""
    replay = np.empty((steps, PENDULUMS, 8), np.float32)
    losses, returns = [], []
    progress = tqdm(range(steps), unit="step", mininterval=0.2 if sys.stderr.isatty() else 10)
    for step in progress:
        if step % EPISODE == 0:
            pendulums = Pendulums(rng)
            returns.append(0.0)
        state = pendulums.observe()
        action = agent.act(state, explore=True)
        reward = pendulums.step(action)
        replay[step] = np.hstack([state, action, reward, pendulums.observe()])
        returns[-1] += reward.mean()

        losses.append(
            agent.learn(replay[rng.randint(step + 1, size=BATCH), rng.randint(PENDULUMS, size=BATCH)])
        )
        progress.set_postfix(loss=losses[-1], refresh=False)
    return losses, returns[: steps // EPISODE]


def play(agent: Agent | None, seed: int) -> tuple[float, NDArray[Any]]:
    """The mean return of an episode and its angles. Without an agent the motor is off."""
    pendulums, total, angles = Pendulums(np.random.RandomState(seed)), 0.0, []
    for _ in range(EPISODE):
        angles.append(pendulums.angle)
        action = agent.act(pendulums.observe(), explore=False) if agent else np.zeros((PENDULUMS, 1))
        total += float(pendulums.step(action).mean())
    return total, np.array(angles)


def draw(returns: list[float], baseline: float, angles: NDArray[Any], path: Path) -> None:
    figure = Figure(figsize=(8, 3), layout="constrained")
    curve, swings = figure.subplots(1, 2)
    curve.plot(EPISODE * np.arange(1, len(returns) + 1), returns, label="agent")
    curve.axhline(baseline, color="grey", linestyle="--", label="motor off")
    curve.set(xlabel="step", ylabel="return", title="Training")
    curve.legend(loc="center right")
    swings.plot(np.arange(EPISODE) / 20, np.cos(angles[:, :6]))
    swings.set(xlabel="seconds", ylabel="height of the tip", title="Six new starts")
    figure.savefig(path, dpi=90)


def main(arguments: list[str] | None = None) -> Result:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seed", type=int, default=313, help="default: %(default)s")
    parser.add_argument("--steps", type=int, default=4000, help="default: %(default)s")
    parser.add_argument("--output", type=Path, default="soft_actor_critic.png", help="default: %(default)s")
    options = parser.parse_args(arguments)
    if options.steps < 1:
        parser.error(f"--steps must be at least 1, got {options.steps}")
    if not options.output.parent.is_dir():
        parser.error(f"--output must name a picture in a folder that exists, got {options.output}")
    nn.seed(options.seed)
    rng = np.random.RandomState(options.seed)

    agent = Agent(rng)
    losses, returns = train(agent, options.steps, rng)
    score, angles = play(agent, options.seed + 1)
    baseline, _ = play(None, options.seed + 1)
    draw(returns, baseline, angles, options.output)
    print(f"first loss: {losses[0]:.4f}")
    print(f"held-out return: {score:.0f} (baseline, with the motor off: {baseline:.0f})")
    return Result(losses[0], score, baseline)


if __name__ == "__main__":
    main()
