"""How modules find their variables."""

import copy
import types
from collections import namedtuple

import graphkiln as gk
from graphkiln.frontend.state.module import children

Pair = namedtuple("Pair", "left right")


class MyBlock(gk.Module):
    def __init__(self, tag, name=None):
        super().__init__(name=name)
        with self.name_scope:
            self.w = gk.Variable(1.0, name=f"w{tag}")
            self.b = gk.Variable(2.0, name=f"b{tag}", trainable=False)


def nested():
    root = MyBlock(0, name="root")
    root.a = {"z": MyBlock(1), "y": [Pair(MyBlock(2), 3), root.w]}
    root.a["z"].parent, root.history = root, [0.5]
    root.a["y"].append(root.a["y"])
    return root


def test_variables_come_once_each_in_tensorflows_order():
    root = nested()
    names = ["root/w0", "root/b0", "my_block/b2", "my_block/w2", "my_block/b1", "my_block/w1"]
    assert [v.name for v in root.variables] == names
    assert [v.name for v in root.trainable_variables] == [x for x in names if "/w" in x]
    assert [v.name for v in root.non_trainable_variables] == [x for x in names if "/b" in x]
    assert root.submodules == (root.a["y"][0].left, root.a["z"])
    assert list(children(root)) == ["w", "b", "a"]
    assert list(children(root.a["y"][0])) == ["left"]


def test_a_trace_notices_new_variables_and_ignores_other_attributes():
    root = nested()
    total = gk.function(lambda: sum(root.trainable_variables))
    for _ in range(5):
        root.history.append(1.5)
        assert total().numpy() == 3
    assert total.experimental_get_tracing_count() == 1
    root.history.append(gk.Variable(10.0))
    assert total().numpy() == 13
    root.a["z"].extra = gk.Variable(100.0)
    assert total().numpy() == 113
    root.w.trainable = False
    assert total().numpy() == 112
    root.a["z"].w = root.a["z"].extra
    assert total().numpy() == 111


def test_a_deep_copy_has_its_own_variables_shared_alike():
    root = nested()
    other = copy.deepcopy(root)
    other.w.assign(5)
    assert (other.a["y"][1].numpy(), root.w.numpy(), len(other.variables)) == (5, 1, 6)


def test_a_namespace_that_loads_while_tracing_causes_no_second_trace():
    lazy = types.ModuleType("lazy")
    lazy.__getattr__ = lambda name: vars(lazy).setdefault(name, 2.0)
    scaled = gk.function(lambda x: x * lazy.factor)
    assert [scaled(gk.constant(3.0)).numpy() for _ in range(2)] == [6, 6]
    assert scaled.experimental_get_tracing_count() == 1
