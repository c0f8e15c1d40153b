"""The training steps in PyTorch, with its fused LSTM and optimisers, and images channels last."""

import torch
from programs.steps import BETAS, EPSILON, RATE, Step
from torch import nn


class Flatten(nn.Module):
    """In Keras's order, which with channels last needs no copy."""

    def forward(self, x):
        return x.permute(0, 2, 3, 1).flatten(1)


class LastState(nn.LSTM):
    def forward(self, x):
        return super().forward(x)[1][0][0]


def mlp(w, _):
    return [nn.Linear(*w.shape), nn.ReLU(inplace=True)]


def convnet(*weights):
    blocks = (
        (nn.Conv2d(*w.shape[2:], len(w)), nn.ReLU(True), nn.MaxPool2d(2)) for w in weights[::2]
    )
    return [*(layer for block in blocks for layer in block), Flatten()]


def lstm(w, u, _):
    layer = LastState(len(w), len(u), batch_first=True)
    # Keras has one bias, and PyTorch two.
    layer.bias_hh_l0.requires_grad_(False).zero_()
    return [layer]


def _in_keras_layout(parameter):
    return parameter.detach().permute(*range(2, parameter.ndim), *(1, 0)[parameter.ndim == 1 :])


def prepare(task, x, labels, weights, compiled=False):
    torch.compiler.reset()
    torch.set_grad_enabled(True)
    *body, w, _ = weights
    model = nn.Sequential(*globals()[task.network](*body), nn.Linear(*w.shape))
    model = model.to(memory_format=torch.channels_last)
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    for parameter, array in zip(parameters, weights, strict=True):
        _in_keras_layout(parameter).copy_(torch.from_numpy(array))
    if task.optimizer == "sgd":
        optimizer = torch.optim.SGD(parameters, RATE["sgd"], fused=True)
    else:
        # PyTorch adds its epsilon after correcting the bias. With this one, the first steps agree.
        epsilon = EPSILON / (1 - BETAS[1]) ** 0.5
        optimizer = torch.optim.Adam(parameters, RATE["adam"], BETAS, epsilon, fused=True)
    x, labels = torch.from_numpy(x), torch.from_numpy(labels)
    x = x.permute(0, 3, 1, 2) if x.ndim == 4 else x

    def loss_of(x, labels):
        return nn.functional.cross_entropy(model(x), labels)

    loss = torch.compile(loss_of, dynamic=False) if compiled else loss_of

    def run():
        optimizer.zero_grad()
        loss(x, labels).backward()
        optimizer.step()

    return Step(run, lambda: [_in_keras_layout(parameter).numpy() for parameter in parameters])
