"""Signal filters, controllers and small networks."""

# These are written as their fields write them, and are not adapted to any compiler or linter.
# ruff: noqa: B007, B905, RUF005

import math
from dataclasses import dataclass

import numpy as np


def noisy(n, dtype=np.float64):
    return (np.sin(np.arange(n) / 4) + np.random.default_rng(0).normal(0, 0.2, n)).astype(dtype)


def case_direct_form_filter(jit):
    def lfilter(b, a, x):
        y = np.zeros_like(x)
        for n in range(len(x)):
            acc = 0.0
            for k in range(len(b)):
                if n - k >= 0:
                    acc += b[k] * x[n - k]
            for k in range(1, len(a)):
                if n - k >= 0:
                    acc -= a[k] * y[n - k]
            y[n] = acc / a[0]
        return y

    return [jit(lfilter)(np.array([0.2, 0.3, 0.2]), np.array([1.0, -0.5, 0.2]), noisy(60))]


def case_biquad_with_python_state(jit):
    def biquad(x, b0, b1, b2, a1, a2):
        y = np.empty_like(x)
        x1 = x2 = y1 = y2 = 0.0
        for i, x0 in enumerate(x):
            y0 = b0 * x0 + b1 * x1 + b2 * x2 - a1 * y1 - a2 * y2
            x2, x1, y2, y1 = x1, x0, y1, y0
            y[i] = y0
        return y, y1

    g = jit(biquad)
    return [g(noisy(50, dtype), 0.2, 0.4, 0.2, -0.4, 0.2) for dtype in (np.float32, np.float64)]


def case_least_mean_squares(jit):
    def nlms(x, d, taps=12, mu=0.5):
        w = np.zeros(taps)
        errors = np.zeros(len(x))
        for n in range(taps, len(x)):
            u = x[n - taps : n][::-1]
            errors[n] = d[n] - w @ u
            w += mu * errors[n] * u / (u @ u + 1e-6)
        return w, errors

    return [jit(nlms)(noisy(80), np.roll(noisy(80), 2))]


def case_envelope_follower_object(jit):
    class Compressor:
        def __init__(self):
            self.envelope, self.clipped = 0.0, 0
            self.attack, self.release, self.threshold = 0.5, 0.05, 0.6

        def gain(self, level):
            rate = self.attack if level > self.envelope else self.release
            self.envelope += rate * (level - self.envelope)
            if self.envelope <= self.threshold:
                return 1.0
            self.clipped += 1
            return self.threshold / self.envelope

        def process(self, block):
            out = np.empty_like(block)
            for i in range(len(block)):
                out[i] = block[i] * self.gain(abs(block[i]))
            return out

    unit = Compressor()
    g = jit(unit.process)
    return [g(noisy(40)), g(noisy(40)[::-1].copy()), unit.envelope, unit.clipped]


def case_peak_picking_with_hysteresis(jit):
    def peaks(x, delta):
        found = []
        lowest, highest = np.inf, -np.inf
        position, rising = -1, True
        for i in range(len(x)):
            if x[i] > highest:
                highest, position = x[i], i
            if x[i] < lowest:
                lowest = x[i]
            if rising and x[i] < highest - delta:
                found.append([position, highest])
                lowest, rising = x[i], False
            elif not rising and x[i] > lowest + delta:
                highest, position, rising = x[i], i, True
        return np.array(found)

    g = jit(peaks)
    return [g(noisy(90), 0.9), g(np.zeros(90), 0.9)]


def case_goertzel(jit):
    def power(samples, frequency, rate):
        coeff = 2 * math.cos(2 * math.pi * frequency / rate)
        s1 = s2 = 0
        for sample in samples:
            s1, s2 = sample + coeff * s1 - s2, s1
        return s1 * s1 + s2 * s2 - coeff * s1 * s2

    g = jit(power)
    return [g(noisy(64), hz, 8000) for hz in (300.0, 320.0, 697.0, 770.0, 852.0)]


def case_walsh_hadamard_in_place(jit):
    def fwht(a):
        h = 1
        while h < len(a):
            for i in range(0, len(a), h * 2):
                for j in range(i, i + h):
                    a[j], a[j + h] = a[j] + a[j + h], a[j] - a[j + h]
            h *= 2
        return a

    return [jit(fwht)(noisy(64))]


def case_haar_wavelet_by_halving(jit):
    def haar(x):
        details = []
        while len(x) > 1:
            details.append((x[0::2] - x[1::2]) / math.sqrt(2))
            x = (x[0::2] + x[1::2]) / math.sqrt(2)
        return np.concatenate([x] + details[::-1])

    return [jit(haar)(noisy(64))]


def case_adpcm_encoder(jit):
    STEPS = (7, 8, 9, 10, 11, 12, 13, 14, 16, 17, 19, 21, 23, 25, 28, 31, 34, 37, 41, 45, 50, 55)
    ADJUST = [-1, -1, -1, -1, 2, 4, 6, 8]

    def encode(pcm):
        predicted, index = 0, 0
        out = np.zeros(len(pcm), np.uint8)
        for n, sample in enumerate(pcm):
            step = STEPS[index]
            diff = int(sample) - predicted
            code = min(7, abs(diff) * 4 // step)
            change = (2 * code + 1) * step // 8
            predicted += -change if diff < 0 else change
            predicted = max(-32768, min(32767, predicted))
            index = max(0, min(len(STEPS) - 1, index + ADJUST[code]))
            out[n] = code | (8 if diff < 0 else 0)
        return out

    return [jit(encode)((noisy(70) * 100).astype(np.int16))]


def case_error_diffusion(jit):
    def dither(image):
        img = image.astype(np.float64)
        h, w = img.shape
        for y, x in np.ndindex(h, w):
            old = img[y, x]
            img[y, x] = new = 255.0 if old > 127 else 0.0
            for dy, dx, weight in ((0, 1, 7), (1, -1, 3), (1, 0, 5), (1, 1, 1)):
                if y + dy < h and 0 <= x + dx < w:
                    img[y + dy, x + dx] += (old - new) * weight / 16
        return img.astype(np.uint8)

    return [jit(dither)(np.random.default_rng(1).integers(0, 256, (9, 11), dtype=np.uint8))]


def case_running_statistics_in_a_dataclass(jit):
    @dataclass
    class Moments:
        count: int = 0
        mean: float = 0.0
        m2: float = 0.0

        def add(self, value):
            self.count += 1
            delta = value - self.mean
            self.mean += delta / self.count
            self.m2 += delta * (value - self.mean)

    def welford(x):
        moments = Moments()
        for value in x:
            if not math.isnan(value):
                moments.add(value)
        return moments.count, moments.mean, moments.m2 / max(moments.count - 1, 1)

    x, g = noisy(40), jit(welford)
    x[::7] = np.nan
    return [g(x), g(np.full(40, np.nan))]


def case_perceptron_training(jit):
    def train(X, y, epochs=30):
        w, b = np.zeros(X.shape[1]), 0
        for epoch in range(epochs):
            mistakes = 0
            for xi, yi in zip(X, y):
                if yi * (xi @ w + b) <= 0:
                    w += yi * xi
                    b += yi
                    mistakes += 1
            if not mistakes:
                break
        return w, b, epoch

    X = np.random.default_rng(2).normal(size=(25, 3))
    return [jit(train)(X, np.where(X @ [1, -2, 0.5] > 0.1, 1, -1))]


def case_network_trained_with_adam(jit):
    def gradients(params, X, y):
        h = np.tanh(X @ params["W1"] + params["b1"])
        error = (h @ params["W2"] - y) / len(X)
        dh = error @ params["W2"].T * (1 - h**2)
        return {"W1": X.T @ dh, "b1": dh.sum(0), "W2": h.T @ error}

    def train(params, X, y, steps=40, lr=0.01, b1=0.9, b2=0.999):
        m = {k: np.zeros_like(p) for k, p in params.items()}
        v = {k: np.zeros_like(p) for k, p in params.items()}
        for t in range(1, steps + 1):
            grads = gradients(params, X, y)
            for k in params:
                m[k] = b1 * m[k] + (1 - b1) * grads[k]
                v[k] = b2 * v[k] + (1 - b2) * grads[k] ** 2
            params = {
                k: p - lr * (m[k] / (1 - b1**t)) / (np.sqrt(v[k] / (1 - b2**t)) + 1e-8)
                for k, p in params.items()
            }
        return params

    rng = np.random.default_rng(3)
    params = {"W1": rng.normal(size=(3, 6)), "b1": np.zeros(6), "W2": rng.normal(size=(6, 1))}
    return [jit(train)(params, rng.normal(size=(16, 3)), rng.normal(size=(16, 1)))]


def case_minibatches_through_a_list_of_layers(jit):
    def sgd(weights, X, y, batch=4, lr=0.05):
        for start in range(0, len(X), batch):
            activations = [X[start : start + batch]]
            for W in weights:
                activations.append(np.maximum(activations[-1] @ W, 0))
            delta = activations[-1] - y[start : start + batch]
            for layer in reversed(range(len(weights))):
                delta = delta * (activations[layer + 1] > 0)
                grad = activations[layer].T @ delta
                delta = delta @ weights[layer].T
                weights[layer] -= lr * grad

    rng = np.random.default_rng(4)
    weights = [rng.normal(size=shape) / 2 for shape in ((3, 5), (5, 4), (4, 2))]
    return [jit(sgd)(weights, rng.normal(size=(42, 3)), rng.random((42, 2))), weights]


def case_lstm_over_a_sequence(jit):
    def sigmoid(z):
        return 1 / (1 + np.exp(-z))

    def lstm(xs, W, U, b):
        h = c = np.zeros(U.shape[0])
        outputs = []
        for x in xs:
            i, f, o, g = np.split(x @ W + h @ U + b, 4)
            c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
            h = sigmoid(o) * np.tanh(c)
            outputs.append(h)
        return np.stack(outputs), (h, c)

    rng = np.random.default_rng(5)
    return [jit(lstm)(*(rng.normal(size=shape) for shape in ((20, 3), (3, 16), (4, 16), 16)))]


def case_convolution_and_pooling_by_windows(jit):
    def layer(image, filters, bias):
        H, W, _ = image.shape
        K, _, _, F = filters.shape
        out = np.empty((H - K + 1, W - K + 1, F))
        for i in range(H - K + 1):
            for j in range(W - K + 1):
                out[i, j] = np.sum(image[i : i + K, j : j + K, :, None] * filters, axis=(0, 1, 2))
        out = np.maximum(out + bias, 0)
        pooled = np.zeros((out.shape[0] // 2, out.shape[1] // 2, F))
        for i in range(pooled.shape[0]):
            for j in range(pooled.shape[1]):
                pooled[i, j] = out[2 * i : 2 * i + 2, 2 * j : 2 * j + 2].max(axis=(0, 1))
        return pooled

    rng = np.random.default_rng(6)
    return [jit(layer)(*(rng.normal(size=shape) for shape in ((22, 20, 2), (3, 3, 2, 4), 4)))]


def case_decision_tree_inference(jit):
    def predict(X, feature, threshold, left, right, value):
        out = []
        for row in X:
            node = 0
            while left[node] != -1:
                node = left[node] if row[feature[node]] <= threshold[node] else right[node]
            out.append(value[node])
        return np.array(out)

    tree = [0, 1, 0, 0, 0], [0.0, 0.5, 0, 0, 0], [1, 3, -1, -1, -1], [2, 4, -1, -1, -1], range(5)
    return [jit(predict)(np.random.default_rng(7).normal(size=(15, 2)), *map(np.array, tree))]


def case_value_iteration(jit):
    def solve(P, R, gamma=0.9, theta=1e-6):
        V = np.zeros(P.shape[0])
        while True:
            delta = 0
            for s in range(len(V)):
                v = V[s]
                V[s] = max(R[s, a] + gamma * P[s, a] @ V for a in range(P.shape[1]))
                delta = max(delta, abs(v - V[s]))
            if delta < theta:
                return V, np.argmax(R + gamma * P @ V, axis=1)

    rng = np.random.default_rng(8)
    return [jit(solve)(rng.dirichlet(np.ones(10), (10, 3)), rng.random((10, 3)))]
