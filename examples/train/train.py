"""Trains a neural network to tell whether a point lies in a ring, and writes its weights to model.json."""

from __future__ import annotations

import argparse
import json
import math
import random
from pathlib import Path

UNITS = 16
RATE = 0.05

Example = tuple[list[float], bool]


def example() -> Example:
    x, y = random.uniform(-2, 2), random.uniform(-2, 2)
    return [x, y, 1.0], 0.8 < math.hypot(x, y) < 1.8


def dot(a: list[float], b: list[float]) -> float:
    return sum(p * q for p, q in zip(a, b))


class Network:
    def __init__(self) -> None:
        self.hidden = [[random.gauss(0, 1) for _ in range(3)] for _ in range(UNITS)]
        self.output = [0.0] * (UNITS + 1)

    def forward(self, point: list[float]) -> tuple[list[float], float]:
        activations = [math.tanh(dot(unit, point)) for unit in self.hidden] + [1.0]
        return activations, 1 / (1 + math.exp(-dot(self.output, activations)))

    def learn(self, point: list[float], inside: bool) -> float:
        """Takes one step of gradient descent, and returns the loss before it."""
        activations, chance = self.forward(point)
        step = RATE * (chance - inside)
        for unit, weight, activation in zip(self.hidden, self.output, activations):
            unit[:] = [w - step * weight * (1 - activation**2) * x for w, x in zip(unit, point)]
        self.output = [w - step * a for w, a in zip(self.output, activations)]
        return -math.log(chance if inside else 1 - chance)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=20)
    epochs = parser.parse_args().epochs
    random.seed(1)
    network, training, held_out = Network(), [example() for _ in range(1000)], [example() for _ in range(500)]
    for epoch in range(1, epochs + 1):
        loss = sum(network.learn(point, inside) for point, inside in training) / len(training)
        accuracy = sum((network.forward(point)[1] > 0.5) == inside for point, inside in held_out) / len(held_out)
        print(f"epoch {epoch} of {epochs}: loss {loss:.3f}, accuracy {accuracy:.1%}", flush=True)
    Path("model.json").write_text(json.dumps(vars(network)))


if __name__ == "__main__":
    main()
