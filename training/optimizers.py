"""`gk.optimizers`: Keras's update rules, made in place."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from graphkiln.frontend.capture.trackable import Trackable
from graphkiln.frontend.function.eager import executing_eagerly
from graphkiln.frontend.state.layer_support import (
    group_of,
    in_dtype,
    numbered_name,
    parameter_names,
    position_in,
    precomputed,
)
from graphkiln.frontend.state.updates import require_shape
from graphkiln.frontend.state.variable import Variable
from graphkiln.frontend.tensor.constructors import zeros
from graphkiln.frontend.tensor.norms import clip_by_global_norm, clip_by_norm
from graphkiln.ir.floats import kind_of
from graphkiln.training import schedules

__all__ = ["SGD", "Adam", "AdamW", "Optimizer", "RMSprop", "schedules"]


class Optimizer(Trackable):
    """A subclass names its `slot_names`, and has `update_step`.

    `slots[name][k]` belongs to the `k`th variable that the optimizer has met. Each starts at zero.
    """

    _untracked = ("_variables", "_undecayed")

    def __init__(
        self,
        learning_rate: Any,
        weight_decay: float | None = None,
        clipnorm: float | None = None,
        clipvalue: float | None = None,
        global_clipnorm: float | None = None,
        name: str | None = None,
    ) -> None:
        if len([x for x in (clipnorm, clipvalue, global_clipnorm) if x is not None]) > 1:
            raise ValueError("give at most one of clipnorm, clipvalue and global_clipnorm")
        self.name = name or numbered_name(type(self))
        self.weight_decay = weight_decay
        self.clipnorm, self.clipvalue, self.global_clipnorm = clipnorm, clipvalue, global_clipnorm
        self.iterations = Variable(0, False, name=f"{self.name}/iterations", dtype=np.int64)
        self._learning_rate = Variable(0.0, False, name=f"{self.name}/learning_rate")
        self.learning_rate = learning_rate
        self.slots: dict[str, tuple[Variable, ...]] = {}
        self._variables: tuple[Variable, ...] = ()
        self._undecayed: tuple[Variable, ...] = ()
        self._undecayed_names: tuple[str, ...] = ()

    @property
    def learning_rate(self) -> Any:
        """A variable, or with a schedule its present value. Set it to a number or a callable."""
        schedule = self._schedule
        if schedule is None:
            return self._learning_rate
        takes_step = parameter_names(schedule)[0] != "*"
        return schedule(self.iterations.read_value()) if takes_step else schedule()

    @learning_rate.setter
    def learning_rate(self, learning_rate: Any) -> None:
        self._schedule = learning_rate if callable(learning_rate) else None
        if isinstance(learning_rate, Variable):
            self._learning_rate = learning_rate
        elif self._schedule is None:
            rate = in_dtype(learning_rate, self._learning_rate.dtype)
            self._learning_rate.assign(rate, read_value=False)

    @property
    def built(self) -> bool:
        return len(self._variables) > 0

    @property
    def variables(self) -> list[Variable]:
        """Its own state, in Keras's order."""
        slots = [slot for own in zip(*self.slots.values(), strict=True) for slot in own]
        return [self.iterations, *[self._learning_rate] * (self._schedule is None), *slots]

    def slot_names(self) -> tuple[str, ...]:
        return ()

    def update_step(self, gradient: Any, variable: Variable, learning_rate: Any) -> None:
        raise NotImplementedError(f"{type(self).__name__} needs an `update_step` method")

    def build(self, variables: Iterable[Variable]) -> None:
        """Make the slots that these variables lack. The first update does it too."""
        known = self._variables
        for variable in variables:
            if not isinstance(variable, Variable):
                raise TypeError(
                    f"an optimizer updates gk.Variables, not a {type(variable).__name__}"
                )
            if position_in(known, variable) is None:
                self._variables = known = (*known, variable)
        for name in self.slot_names():
            made = self.slots.get(name, ())
            if len(made) < len(known):
                new = [self._new_slot(variable, name) for variable in known[len(made) :]]
                self.slots = {**self.slots, name: (*made, *new)}

    def _new_slot(self, variable: Variable, name: str) -> Variable:
        contents = precomputed(zeros, variable.shape, variable.dtype)
        return Variable(contents, False, name=f"{self.name}/{variable.name}/{name}")

    def get_slot(self, variable: Variable, name: str) -> Variable:
        position = position_in(self._variables, variable)
        if position is None:
            raise KeyError(f"{self.name} has not been built for the variable {variable.name!r}")
        return self.slots[name][position]

    def exclude_from_weight_decay(
        self, var_list: Iterable[Variable] | None = None, var_names: Iterable[str] | None = None
    ) -> None:
        """`var_names` are regular expressions, which are searched for in the variables' names."""
        self._undecayed, self._undecayed_names = tuple(var_list or ()), tuple(var_names or ())

    def _decays(self, variable: Variable) -> bool:
        if self.weight_decay is None or position_in(self._undecayed, variable) is not None:
            return False
        return not [x for x in self._undecayed_names if re.findall(x, variable.name)]

    def apply_gradients(self, grads_and_vars: Iterable[tuple[Any, Variable]]) -> Variable:
        pairs = list(grads_and_vars)
        self.apply([gradient for gradient, _ in pairs], [variable for _, variable in pairs])
        return self.iterations

    def apply(
        self, grads: Sequence[Any], trainable_variables: Sequence[Variable] | None = None
    ) -> None:
        """One step. A variable whose gradient is None is left as it is."""
        variables = self._variables if trainable_variables is None else tuple(trainable_variables)
        if len(grads) != len(variables):
            raise ValueError(f"there are {len(grads)} gradients for {len(variables)} variables")
        pairs = [pair for pair in zip(grads, variables, strict=True) if pair[0] is not None]
        if not pairs:
            raise ValueError(
                "no variable has a gradient: compute the loss from the variables, inside the tape"
            )
        if self.slot_names() or executing_eagerly():
            self.build(variables)
        with group_of(self):
            gradients = self._clipped(
                [_checked(gradient, variable) for gradient, variable in pairs]
            )
            learning_rate = self.learning_rate
            for gradient, (_, variable) in zip(gradients, pairs, strict=True):
                rate = in_dtype(learning_rate, variable.dtype)
                if self._decays(variable):
                    variable.assign_sub(variable * self.weight_decay * rate, read_value=False)
                self.update_step(gradient, variable, rate)
            self.iterations.assign_add(1, read_value=False)

    def _clipped(self, gradients: list[Any]) -> list[Any]:
        if self.clipnorm:
            return [clip_by_norm(gradient, self.clipnorm) for gradient in gradients]
        if self.global_clipnorm:
            return clip_by_global_norm(gradients, self.global_clipnorm)[0]
        if self.clipvalue:
            return [np.clip(gradient, -self.clipvalue, self.clipvalue) for gradient in gradients]
        return gradients


def _checked(gradient: Any, variable: Variable) -> Any:
    if kind_of(variable.dtype) != "f":
        raise TypeError(
            f"the variable {variable.name!r} is {variable.dtype}, and cannot be trained"
        )
    tensor = in_dtype(gradient, variable.dtype)
    require_shape(tensor, variable.shape, variable._label)
    return tensor


def _fraction(value: float, name: str) -> float:
    if not 0 <= value <= 1:
        raise ValueError(f"{name} must lie between 0 and 1, not {value}")
    return value


def _blend(average: Variable, new: Any, decay: float) -> None:
    average.assign_add((new - average) * (1 - decay), read_value=False)


class SGD(Optimizer):
    def __init__(
        self,
        learning_rate: Any = 0.01,
        momentum: float = 0.0,
        nesterov: bool = False,
        weight_decay: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, weight_decay, **kwargs)
        self.momentum, self.nesterov = _fraction(momentum, "momentum"), nesterov

    def slot_names(self) -> tuple[str, ...]:
        return ("momentum",) if self.momentum != 0 or self.slots else ()

    def update_step(self, gradient: Any, variable: Variable, learning_rate: Any) -> None:
        step = gradient * learning_rate
        if not self.slots:
            variable.assign_sub(step, read_value=False)
            return
        velocity = self.get_slot(variable, "momentum")
        velocity.assign(velocity * self.momentum - step, read_value=False)
        change = velocity * self.momentum - step if self.nesterov else velocity
        variable.assign_add(change, read_value=False)


class RMSprop(Optimizer):
    def __init__(
        self,
        learning_rate: Any = 0.001,
        rho: float = 0.9,
        momentum: float = 0.0,
        epsilon: float = 1e-7,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, **kwargs)
        self.rho, self.momentum = _fraction(rho, "rho"), _fraction(momentum, "momentum")
        self.epsilon = epsilon

    def slot_names(self) -> tuple[str, ...]:
        return ("velocity", "momentum") if self.momentum != 0 else ("velocity",)

    def update_step(self, gradient: Any, variable: Variable, learning_rate: Any) -> None:
        squares = self.get_slot(variable, "velocity")
        _blend(squares, gradient * gradient, self.rho)
        step = learning_rate * gradient / np.sqrt(squares + self.epsilon)
        if "momentum" in self.slots:
            velocity = self.get_slot(variable, "momentum")
            step = velocity.assign(velocity * self.momentum + step)
        variable.assign_sub(step, read_value=False)


class Adam(Optimizer):
    def __init__(
        self,
        learning_rate: Any = 0.001,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-7,
        amsgrad: bool = False,
        weight_decay: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, weight_decay, **kwargs)
        self.beta_1, self.beta_2 = _fraction(beta_1, "beta_1"), _fraction(beta_2, "beta_2")
        self.epsilon, self.amsgrad = epsilon, amsgrad

    def slot_names(self) -> tuple[str, ...]:
        return ("momentum", "velocity", "velocity_hat")[: 3 if self.amsgrad else 2]

    def update_step(self, gradient: Any, variable: Variable, learning_rate: Any) -> None:
        step = in_dtype(self.iterations + 1, np.dtype("float64"))
        correction = np.sqrt(1 - self.beta_2**step) / (1 - self.beta_1**step)
        mean, squares = self.get_slot(variable, "momentum"), self.get_slot(variable, "velocity")
        _blend(mean, gradient, self.beta_1)
        _blend(squares, gradient * gradient, self.beta_2)
        if self.amsgrad:
            latest, squares = squares, self.get_slot(variable, "velocity_hat")
            squares.assign(np.maximum(squares, latest), read_value=False)
        rate = learning_rate * in_dtype(correction, variable.dtype)
        variable.assign_sub(mean * rate / (np.sqrt(squares) + self.epsilon), read_value=False)


class AdamW(Adam):
    """Adam, with weight decay that is kept apart from the gradients."""

    def __init__(
        self,
        learning_rate: Any = 0.001,
        weight_decay: float = 0.004,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-7,
        amsgrad: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, beta_1, beta_2, epsilon, amsgrad, weight_decay, **kwargs)
