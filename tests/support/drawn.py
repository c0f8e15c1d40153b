"""Functions and models for the tests of drawings."""

import numpy as np

import graphkiln as gk

HOSTILE = [
    "</script><script>document.title='x'</script><!--",
    '<img src=x onerror="document.title=`x`">',
    '"]; a -> b; c [label="\\N \\G',
    "&lt; &nosuch; &#60; $title ]]> 'é'",
    "^a:1\x00\x1b[2J\n\u2028\udc80",
]


def spec(*shape):
    return gk.TensorSpec(shape, np.float32)


def dense(x, w):
    product = x @ w
    return np.tanh(product)


def network(x, w):
    for _ in range(2):
        x = dense(x, w)
    while x.sum() > 1:
        x = x / 2
    return x


def concrete_network(rows=32):
    return gk.function(network).get_concrete_function(spec(rows, 64), spec(64, 64))


def with_hostile_names():
    def scoped(x):
        for name in HOSTILE:
            with gk.name_scope(name):
                x = np.exp(x) + 1  # </script><b>&amp;
        return x

    return gk.function(scoped).get_concrete_function(spec(300))


def shown(name):
    """As it should be read: with Python's escapes for what cannot be printed."""
    return "".join(x if x.isprintable() else x.encode("unicode_escape").decode() for x in name)
