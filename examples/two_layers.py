"""A two-layer network, to draw and to profile.

graphkiln view examples/two_layers.py:network --arg 'f32[32,64]' -o network.html
python examples/two_layers.py
"""

import numpy as np

import graphkiln as gk

rng = np.random.default_rng(0)
w1, b1 = rng.normal(0, 0.1, (64, 128)).astype(np.float32), np.zeros(128, np.float32)
w2, b2 = rng.normal(0, 0.1, (128, 10)).astype(np.float32), np.zeros(10, np.float32)


def dense(x, w, b):
    return x @ w + b


@gk.function
def network(x):
    hidden = np.maximum(dense(x, w1, b1), 0)
    return dense(hidden, w2, b2)


if __name__ == "__main__":
    batch = rng.random((256, 64), np.float32)
    with gk.profile() as profile:
        for _ in range(100):
            network(batch)
    print(profile)
