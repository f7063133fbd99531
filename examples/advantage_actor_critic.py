"""Learn from pixels to catch a ball that falls at a slant and bounces off the walls.

Many games run side by side. One graph acts in all of them for a few moves, and a second graph over the same
weights learns from those moves. This is A2C, the synchronous form of the method in

Mnih et al., "Asynchronous Methods for Deep Reinforcement Learning", ICML 2016.
"""

import argparse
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

SIDE = 16
SCREEN = (2, SIDE, SIDE)  # The last two frames show which way the ball goes.
GAMES = 32
MOVES = 5  # between updates
DISCOUNT = 0.95
VALUE_WEIGHT = 0.5
ENTROPY_WEIGHT = 0.01


class Result(NamedTuple):
    first_loss: float
    score: float  # the share of balls caught in new games
    baseline: float  # by a paddle that stands still


# ---------------------------------------------------------------- the task


class Catch:
    """Each game has a ball and, in the bottom row, a paddle three pixels wide."""

    def __init__(self, rng: np.random.RandomState) -> None:
        self.rng = rng
        self.row, self.column, self.slant, self.paddle = np.zeros((4, GAMES), int)
        self.screen = np.zeros((GAMES, *SCREEN), np.float32)
        self.serve(np.arange(GAMES))
        self.render()

    def serve(self, games: NDArray[Any]) -> None:
        self.row[games] = self.rng.randint(4, size=len(games))
        self.column[games], self.paddle[games] = self.rng.randint(1, SIDE - 1, (2, len(games)))
        self.slant[games] = self.rng.randint(-1, 2, len(games))
        self.screen[games] = 0

    def render(self) -> None:
        frame = np.zeros((GAMES, SIDE, SIDE), np.float32)
        frame[:, -1] = abs(np.arange(SIDE) - self.paddle[:, None]) <= 1
        frame[np.arange(GAMES), self.row, self.column] = 1
        self.screen = np.stack([self.screen[:, 1], frame], axis=1)

    def step(self, actions: NDArray[Any]) -> NDArray[Any]:
        """Actions are left, stay and right. A game ends with the reward 1 for a catch or -1 for a miss."""
        self.paddle = np.clip(self.paddle + actions - 1, 1, SIDE - 2)
        self.row += 1
        self.column += self.slant
        self.slant[(self.column == 0) | (self.column == SIDE - 1)] *= -1
        rewards = (self.row == SIDE - 1) * np.where(abs(self.column - self.paddle) <= 1, 1, -1)
        self.serve(np.flatnonzero(rewards))
        self.render()
        return rewards


# ---------------------------------------------------------------- the agent


def network(screens: nn.Variable) -> tuple[nn.Variable, nn.Variable]:
    """The logarithm of each action's probability, and the expected return."""
    h = F.relu(PF.convolution(8 * screens, 16, (4, 4), stride=(2, 2), pad=(1, 1), name="first"))
    h = F.relu(PF.convolution(h, 32, (4, 4), stride=(2, 2), pad=(1, 1), name="second"))
    h = F.relu(PF.affine(h, 256, name="hidden"))
    return F.log_softmax(PF.affine(h, 3, name="policy"), axis=1), PF.affine(h, 1, name="value")


class Agent:
    def __init__(self) -> None:
        self.screen = nn.Variable((GAMES, *SCREEN))
        self.outputs = network(self.screen)

        self.screens = nn.Variable((MOVES * GAMES, *SCREEN))
        self.actions, self.returns = nn.Variable((MOVES * GAMES, 1)), nn.Variable((MOVES * GAMES, 1))
        log_p, value = network(self.screens)
        advantage = (self.returns - value).apply(need_grad=False)
        gain = advantage * F.sum(log_p * F.one_hot(self.actions, (3,)), axis=1, keepdims=True)
        entropy = -F.sum(F.exp(log_p) * log_p, axis=1, keepdims=True)
        self.loss = F.mean(
            VALUE_WEIGHT * F.squared_error(value, self.returns) - gain - ENTROPY_WEIGHT * entropy
        )
        self.solver = S.Adam(1e-3)
        self.solver.set_parameters(nn.get_parameters())

    def look(self, screen: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        """The network's outputs, which the next call overwrites."""
        self.screen.d = screen
        nn.forward_all(self.outputs, clear_buffer=True)
        return self.outputs[0].d, self.outputs[1].d[:, 0]

    def learn(self, screens: NDArray[Any], actions: NDArray[Any], returns: NDArray[Any]) -> float:
        for variable, values in ((self.screens, screens), (self.actions, actions), (self.returns, returns)):
            variable.d = values.reshape(variable.shape)
        self.solver.zero_grad()
        self.loss.forward(clear_no_need_grad=True)
        self.loss.backward(clear_buffer=True)
        self.solver.clip_grad_by_norm(0.5)
        self.solver.update()
        return float(self.loss.d)


# ---------------------------------------------------------------- the program


def train(agent: Agent, steps: int, rng: np.random.RandomState) -> tuple[list[float], NDArray[Any]]:
    """Returns each step's loss and rewards."""
    games = Catch(rng)
    screens = np.empty((MOVES, GAMES, *SCREEN), np.float32)
    actions, returns = np.empty((MOVES, GAMES), int), np.empty((MOVES, GAMES))
    losses, rewards = [], np.empty((steps, MOVES, GAMES), np.int8)
    progress = tqdm(range(steps), unit="step", mininterval=0.2 if sys.stderr.isatty() else 10)
    for step in progress:
        for move in range(MOVES):
            screens[move] = games.screen
            log_p, _ = agent.look(games.screen)
            actions[move] = np.argmax(log_p + rng.gumbel(size=log_p.shape), axis=1)
            rewards[step, move] = games.step(actions[move])

        # The critic's guess stands in for the rest of each unfinished game.
        _, future = agent.look(games.screen)
        for move in reversed(range(MOVES)):
            reward = rewards[step, move]
            future = returns[move] = np.where(reward == 0, DISCOUNT * future, reward)
        losses.append(agent.learn(screens, actions, returns))
        progress.set_postfix(loss=losses[-1], refresh=False)
    return losses, rewards


def caught(rewards: NDArray[Any]) -> float:
    return int(np.sum(rewards > 0)) / max(1, int(np.count_nonzero(rewards)))


def play(agent: Agent | None, seed: int) -> tuple[float, NDArray[Any]]:
    """The share of balls caught, and a fading trace of each first game. Without an agent the paddle stays."""
    games, rewards = Catch(np.random.RandomState(seed)), np.zeros((300, GAMES))
    traces = np.zeros((GAMES, SIDE, SIDE))
    for move in range(len(rewards)):
        first = ~rewards[:move].any(axis=0)
        traces[first] = np.maximum(0.85 * traces[first], games.screen[first, 1])
        rewards[move] = games.step(
            agent.look(games.screen)[0].argmax(axis=1) if agent else np.ones(GAMES, int)
        )
    return caught(rewards), traces


def draw(rewards: NDArray[Any], baseline: float, traces: NDArray[Any], path: Path) -> None:
    figure = Figure(figsize=(8, 3), layout="constrained")
    halves = figure.add_gridspec(1, 2)
    left, right = figure.add_subfigure(halves[0]), figure.add_subfigure(halves[1])
    curve, starts = left.subplots(), range(0, len(rewards), 50)
    curve.plot(starts, [caught(rewards[start : start + 50]) for start in starts], label="agent")
    curve.axhline(baseline, color="grey", linestyle="--", label="standing still")
    curve.set(xlabel="step", ylabel="balls caught", title="Training", ylim=(0, 1.02))
    curve.legend(loc="center right")
    right.suptitle("New games, a move before the end")
    for axes, trace in zip(right.subplots(2, 3).flat, traces, strict=False):
        axes.imshow(trace, cmap="Blues")
        axes.set(xticks=[], yticks=[])
    figure.savefig(path, dpi=90)


def main(arguments: list[str] | None = None) -> Result:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seed", type=int, default=313, help="default: %(default)s")
    parser.add_argument("--steps", type=int, default=3000, help="default: %(default)s")
    parser.add_argument(
        "--output", type=Path, default="advantage_actor_critic.png", help="default: %(default)s"
    )
    options = parser.parse_args(arguments)
    if options.steps < 1:
        parser.error(f"--steps must be at least 1, got {options.steps}")
    if not options.output.parent.is_dir():
        parser.error(f"--output must name a picture in a folder that exists, got {options.output}")
    nn.seed(options.seed)
    rng = np.random.RandomState(options.seed)

    agent = Agent()
    losses, rewards = train(agent, options.steps, rng)
    score, traces = play(agent, options.seed + 1)
    baseline, _ = play(None, options.seed + 1)
    draw(rewards, baseline, traces, options.output)
    print(f"first loss: {losses[0]:.4f}")
    print(f"held-out balls caught: {score:.1%} (baseline, standing still: {baseline:.1%})")
    return Result(losses[0], score, baseline)


if __name__ == "__main__":
    main()
