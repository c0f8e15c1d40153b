"""Lists, dicts and objects that a loop replaces on some passes only."""

import dataclasses
import itertools

import numpy as np

from support.flow import agrees, refused

UP, DOWN = np.array([1.0, 2.0, 3.0]), np.array([-1.0, -5.0, 2.0])
WAVE = np.sin(np.arange(60.0)).reshape(20, 3)


@dataclasses.dataclass
class State:
    at: np.ndarray
    energy: float


@agrees((UP, WAVE), (DOWN, WAVE), (UP * 0, WAVE))
def test_a_better_candidate_replaces_an_object(x, steps):
    state = State(x, np.abs(x).max())
    for step in steps:
        candidate = State(state.at + step, np.abs(state.at + step).max())
        if candidate.energy < state.energy:
            state = candidate
    return state


@agrees(UP, DOWN)
def test_a_list_of_arrays_is_replaced_until_it_settles(x):
    layers = [np.zeros(3), np.ones(3)]
    for _ in range(100):
        new = [(layer + x) / 2 for layer in layers]
        if np.abs(new[0] - layers[0]).max() < 1e-3:
            break
        layers = new
    return layers


@agrees((UP, WAVE), (DOWN, WAVE))
def test_the_best_parameters_and_their_history_are_kept(x, steps):
    parameters, history = {"w": x, "b": x[0]}, []
    best, lowest = parameters, np.inf
    for step in steps:
        parameters = {"w": parameters["w"] + step, "b": parameters["b"] - step[0]}
        history.append(parameters)
        if (loss := abs(parameters["w"][1] + parameters["b"])) < lowest:
            best, lowest = parameters, loss
    return best, parameters, history


@agrees(np.abs(WAVE[:16, 0]).reshape(4, 4))
def test_a_tour_is_improved(distances):
    def length(tour):
        return sum(distances[tour[k], tour[k - 1]] for k in range(4))

    tour, improved = [0, 1, 2, 3], True
    while improved:
        improved = False
        for i, j in itertools.combinations(range(4), 2):
            other = tour[:i] + tour[i : j + 1][::-1] + tour[j + 1 :]
            if length(other) < length(tour):
                tour, improved = other, True
    return tour


@agrees(UP)
def test_a_list_that_every_pass_replaces_may_be_changed_afterwards(x):
    first = pair = [1.0, 2.0]
    for _ in range(100):
        pair = [pair[1], x[0]]
    pair[0] = 9.0
    return first, pair


@refused("as a copy", UP)
def test_a_change_to_a_list_that_no_pass_may_have_replaced_is_refused(x):
    first = pair = [1.0, 2.0]
    for k in range(100):  # refused
        if k * x[0] < -1:
            pair = [pair[1], x[0]]
    pair[0] = 9.0
    return first


@refused("as a copy", UP, np.int64(5))
def test_a_change_in_the_next_pass_to_a_list_with_two_names_is_refused(x, n):
    best, pair = [0.0], [0.0]
    for _ in range(n):  # refused
        pair[0] = x[1]
        pair = [best[0] + x[0]]
        if pair[0] < 3:
            best = pair
    return best


@refused("`is` cannot tell", UP)
def test_the_identity_of_a_list_that_may_be_a_copy_is_refused(x):
    first = pair = [1.0]
    if x[0] < 0:
        pair = [2.0]
    return pair is first  # refused


@agrees((UP, WAVE), (UP * 0, WAVE))
def test_an_object_with_one_name_may_be_changed_after_the_loop(x, steps):
    state, taken = State(x * 2, 1.0), []
    for k in range(len(steps)):
        if steps[k, 0] * x[0] > 0.5:
            state, taken = State(steps[k] * 2, 2.0), taken + [k]  # noqa: RUF005
    state.energy = 3.0
    taken += [-1]
    return state, taken


@agrees(UP)
def test_a_loop_is_unrolled_if_a_list_with_two_names_is_changed_later(x):
    rows, last = [], [x[0]]
    for _ in range(12):
        last = [last[0] + x[1]]
        rows.append(last)
    last[0] = x[2]
    return rows


@agrees(UP, DOWN)
def test_one_arm_replaces_a_container_that_the_other_changes(x):
    pair, names, state = [x[0], x[1]], {"a": 1}, State(x, 1.0)
    if x[0] > 0:
        pair, names, state = [x[2], x[2]], {"a": 2}, State(-x, 2.0)
    else:
        pair[1] += 10
        names["a"] = x[2]
        state.energy = 7.0
    return pair, names, state


@agrees(UP, DOWN)
def test_a_list_is_either_started_again_or_extended(x):
    run = []
    for item in np.concatenate([WAVE[:, 0], x]):
        if item < 0:
            run = []
        else:
            run.append(item)
    return run


@refused("as a copy", UP)
def test_a_change_to_a_copy_of_a_copy_is_refused(x):
    first, pair = [1.0], [2.0]
    if x[0] > 0:
        pair = first
        if x[1] < 0:  # refused
            pair = [3.0]
    else:
        pair = [4.0]
    pair[0] = 9.0
    return first


@agrees(WAVE[:, 0], -WAVE[:, 1])
def test_a_list_is_filled_and_flushed(x):
    run, totals, tally = [], [], {"sum": 0.0}
    for item in x:
        run.append(item)
        tally["sum"] += item
        if item < 0:
            totals.append(max(run) + tally["sum"])
            run, tally = [], {"sum": 0.0}
    return totals, run, tally


@refused("as a copy", WAVE[:, 0])
def test_flushing_a_list_that_has_another_name_is_refused(x):
    first = run = []
    for item in x:  # refused
        run.append(item)
        if item < 0:
            run = []
    return first


@agrees(UP, DOWN)
def test_a_growing_list_holds_lists_from_before_the_branch(x):
    home, path = [x[1], x[2]], [[x[0], x[0]]]
    if x[0] > 0:
        path.append(home)
    path.append([x[2], x[1]])
    return path[0][1], path[1][0], path
