"""An LSTM learns to predict the next character of Python's reference manual, and writes some more.

pip install '.[examples]'
python examples/text.py [STEPS]
"""

import re
import sys
from pydoc_data.topics import topics

import numpy as np
from tqdm import trange

import graphkiln as gk

BATCH, LENGTH, UNITS = 32, 64, 128


def load():
    """The alphabet, and the training text and the held-out text as positions in it."""
    # Some paragraphs are in several topics, and must not end up on both sides.
    paragraphs = dict.fromkeys("\n\n".join(topics.values()).split("\n\n"))
    text = re.sub(r"\s+", " ", " ".join(paragraphs))
    alphabet, codes = np.unique(list(text), return_inverse=True)
    return alphabet, *np.split(codes, [len(codes) * 9 // 10])


class Predictor(gk.keras.Model):
    def __init__(self, characters):
        super().__init__()
        self.embedding = gk.layers.Embedding(characters, 32, "lecun_normal")
        self.lstm = gk.layers.LSTM(UNITS, return_sequences=True, return_state=True)
        self.scores = gk.layers.Dense(characters)

    def call(self, codes, state=None):
        outputs, *state = self.lstm(self.embedding(codes), initial_state=state)
        return self.scores(outputs), state


def bits_per_character(model, windows):
    logits, _ = model(windows[:, :-1])
    nats = gk.nn.sparse_softmax_cross_entropy_with_logits(windows[:, 1:], logits)
    return gk.reduce_mean(nats) / np.log(2)


def train(steps=2000, seed=0):
    """The model, and its bits per character on the held-out text."""
    gk.random.set_seed(seed)
    alphabet, codes, held_out = load()
    model = Predictor(len(alphabet))
    rate = gk.optimizers.schedules.CosineDecay(0.02, steps, alpha=0.05)
    optimizer = gk.optimizers.Adam(rate, global_clipnorm=1.0)

    @gk.function
    def step():
        starts = gk.random.uniform([BATCH, 1], 0, len(codes) - LENGTH, gk.int32)
        with gk.GradientTape() as tape:
            loss = bits_per_character(model, gk.gather(codes, starts + gk.range(LENGTH + 1)))
        weights = model.trainable_variables
        optimizer.apply(tape.gradient(loss, weights), weights)
        return loss

    for _ in (progress := trange(steps, unit="step")):
        progress.set_postfix(bits=float(step()), refresh=False)
    windows = held_out[: len(held_out) // 200 * 200].reshape(-1, 200)
    return model, float(gk.function(bits_per_character)(model, windows))


@gk.function
def continuation(model, prompt, length, temperature=0.5):
    logits, state = model(prompt[None])
    logits, written = logits[:, -1], np.zeros(length, np.int64)
    for position in range(length):
        code = gk.random.categorical(logits / temperature, 1)
        written[position] = code[0, 0]
        logits, state = model(code, state)
        logits = logits[:, -1]
    return written


def write(model, prompt, length):
    alphabet = load()[0]
    written = continuation(model, np.searchsorted(alphabet, list(prompt)), length)
    return prompt + "".join(alphabet[written])


if __name__ == "__main__":
    model, bits = train(*map(int, sys.argv[1:]))
    print(f"{bits:.2f} bits per character of the held-out text")
    print(write(model, "The function ", 300))
