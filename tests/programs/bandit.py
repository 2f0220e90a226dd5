"""Likelihood of people's choices under a Q-learning model with forgetting and stickiness."""

import math


class Learner:
    def __init__(self, arms, gain, pain, sharpness, stickiness):
        self.values = [0.5] * arms
        self.rates = {"gain": gain, "pain": pain}
        self.sharpness, self.stickiness, self.last = sharpness, stickiness, None

    def log_probability(self, arm):
        scores = [
            self.sharpness * value + (self.stickiness if k == self.last else 0)
            for k, value in enumerate(self.values)
        ]
        return scores[arm] - math.log(math.fsum(map(math.exp, scores)))

    def learn(self, arm, reward):
        surprise = reward - self.values[arm]
        self.values = [0.98 * value + 0.01 for value in self.values]
        self.values[arm] += self.rates["gain" if surprise > 0 else "pain"] * surprise
        self.last = arm


def loss(theta, people):
    total = 0
    for person in people:
        learner = Learner(3, *theta)
        for arm, reward in zip(person["choices"], person["rewards"]):
            if arm == -1:
                continue
            total -= learner.log_probability(arm)
            learner.learn(arm, reward)
    return total


def inputs(rng):
    people = [
        {"id": f"p{k}", "choices": rng.integers(-1, 3, n), "rewards": rng.random(n)}
        for k, n in enumerate(rng.integers(10, 40, 20))
    ]
    return [0.3, 0.15, 2.5, 0.4], people
