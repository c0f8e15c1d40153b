"""String tensors, against Python's bytes and against what TensorFlow 2.22 gives."""

import pickle
import random

import numpy as np
import pytest

import graphkiln as gk
from graphkiln.ir.graph import host
from support.tensors import check_both, plain

c, strings = gk.constant, gk.strings
WORDS = [b"", b"a\0", b"\0\0b", "héllo".encode(), b" \tMixed Case\n", b"\xff"]
ANY_WORDS = gk.TensorSpec([None], gk.string)


def test_constants_hold_bytes():
    word = c("hé\0")
    assert (word.dtype, word.shape, word.numpy()) == (gk.string, (), b"h\xc3\xa9\0")
    assert repr(c("a")) == "<gk.Tensor: shape=(), dtype=string, numpy=b'a'>"
    for value in (
        ["a", b"bc"],
        np.array(["a", "bc"]),
        np.array([b"a", "bc"], object),
        [c("a"), "bc"],
    ):
        assert plain(c(value)) == plain(np.asarray(c(value))) == [b"a", b"bc"]
    assert plain(pickle.loads(pickle.dumps(c(WORDS)))) == WORDS
    assert plain([gk.zeros([1], gk.string), c([], gk.string), [*c(["a"])]]) == [[b""], [], [b"a"]]


@pytest.mark.parametrize(
    ("wrong", "error"),
    [
        (lambda: c(["a", 1]), TypeError),
        (lambda: c([["a"], []]), ValueError),
        (lambda: c("1", gk.int32), TypeError),
        (lambda: gk.cast(c(1), gk.string), TypeError),
        (lambda: gk.ones([1], gk.string), TypeError),
        (lambda: c("a") * 2, TypeError),
        (lambda: c("a") + 2, TypeError),
        (lambda: strings.format("{} {}", [1]), ValueError),
        (lambda: strings.length("a", unit="WORD"), gk.errors.InvalidArgumentError),
        (lambda: gk.function(gk.exp)(c("a")), TypeError),
        (lambda: gk.function(gk.reduce_sum)(c(["a"])), gk.TraceError),
        (lambda: gk.function(lambda s: s.numpy().decode())(c("a")), gk.TraceError),
        (lambda: gk.function(lambda s: s.numpy() == b"a")(c("a")), gk.TraceError),
    ],
)
def test_what_makes_no_sense_is_an_error(wrong, error):
    with pytest.raises(error):
        wrong()


def test_ops_agree_with_bytes_for_any_values_in_one_trace():
    def all_ops(s):
        return (
            *(s, "<" + s + s[::-1], s == s[::-1], s != "", strings.length(s)),
            *(strings.strip(s), strings.upper(s), strings.lower(s)),
            *(strings.join([s, "x", s], separator=", "), strings.reduce_join(s, separator="\0")),
        )

    def expected(s):
        pairs = list(zip(s, s[::-1], strict=True))
        return (
            *(s, [b"<" + x + y for x, y in pairs], [x == y for x, y in pairs]),
            *([x != b"" for x in s], [len(x) for x in s], [x.strip() for x in s]),
            *([x.upper() for x in s], [x.lower() for x in s]),
            *([b", ".join([x, b"x", x]) for x in s], b"\0".join(s)),
        )

    compiled, draw = gk.function(all_ops, [ANY_WORDS]), random.Random(0)
    drawn = [
        [bytes(draw.choices(b"\0 \naAzZ@[`{\xe9", k=k % 7)) for k in range(n)] for n in (9, 40)
    ]
    for words in (WORDS, [], [b""], [b"x" * 300], *drawn):
        assert plain(compiled(words)) == plain(all_ops(c(words, gk.string))) == expected(words)
    assert compiled.experimental_get_tracing_count() == 1


def test_substr_and_length_in_both_units():
    def parts(s, pos, count):
        units = ("BYTE", "UTF8_CHAR")
        return [(strings.substr(s, pos, count, x), strings.length(s, x)) for x in units]

    compiled, text = gk.function(parts), "hé€😀o"
    for pos, count in [(0, 2), (1, 3), (-2, 1), (-5, 99), (5, 1), (2, -1), (3, 0)]:
        cut = slice(None if count < 0 else count)
        expected = [(text.encode()[pos:][cut], 11), (text[pos:][cut].encode(), 5)]
        for run in (parts, compiled):
            assert plain(run(c(text), c(pos), c(count))) == expected
    for run in (parts, compiled):
        with pytest.raises(gk.errors.InvalidArgumentError, match="out of range"):
            run(c(text), c(6), c(1))
    assert plain(strings.substr("hello", [0, 1], [2, 3])) == [b"he", b"ell"]


def test_numbers_as_strings():
    def shown(x, n):
        return [
            *(
                gk.as_string(x),
                gk.as_string(x[0], precision=2),
                gk.as_string(x[0], scientific=True),
            ),
            *(gk.as_string(x[1], shortest=True), gk.as_string(n, width=6, fill="0")),
            *(gk.as_string(n < 0), gk.as_string(gk.as_string(n), width=4)),
            strings.format("{}: {} {}", (n, x, gk.as_string(n)), summarize=1),
        ]

    expected = [
        [b"1.500000", b"0.333333", b"-339999995214436424907732413799364296704.000000", b"nan"],
        *(b"1.50", b"1.500000e+00", b"0.333333", b"-00015", b"true", b" -15"),
        b'-15: [1.5 ... nan] "-15"',
    ]
    check_both(shown, c([1.5, 1 / 3, -3.4e38, np.nan]), c(-15), gives=expected)


def test_strings_as_numbers_and_unicode_case():
    def read(s):
        return (
            strings.to_number(s),
            strings.to_number(s[2], gk.int64),
            strings.upper(s[0] + "éß", "utf-8"),
        )

    gives = ([1.5, 1000, 2], 2, " 1.5 ÉSS".encode())
    compiled = check_both(read, c([" 1.5 ", "1e3", "+2"]), gives=gives)
    for words in (["1", "1_0", "1"], ["1", "", "1"], ["1", "1", "1.0"], ["1", "1", "9" * 19]):
        with pytest.raises(gk.errors.InvalidArgumentError, match="cannot read"):
            compiled(c(words))


@pytest.mark.slow
def test_ops_that_move_elements_move_strings():
    def moved(s, i):
        square = gk.reshape(s, [2, 2])
        return [
            *(s[i], gk.gather(s, [i, 0]), gk.transpose(square), gk.stack([s[0], "long one"])),
            *(gk.where(s == "a", "yes", s), gk.concat([s[:1], ["z"]], 0), gk.fill([2], s[i])),
            *(s[strings.length(s) > 1], gk.unstack(square)[1], gk.shape(square), s.numpy()[0]),
            strings.reduce_join(square, axis=[0, 1]),
            strings.reduce_join(square, axis=0, keepdims=True),
        ]

    expected = [
        *(b"bb", [b"bb", b"a"], [[b"a", b""], [b"bb", b"d\0"]], [b"a", b"long one"]),
        *([b"yes", b"bb", b"", b"d\0"], [b"a", b"z"], [b"bb", b"bb"]),
        *([b"bb", b"d\0"], [b"", b"d\0"], [2, 2], b"a", b"abbd\0", [[b"a", b"bbd\0"]]),
    ]
    check_both(moved, c(["a", "bb", "", "d\0"]), c(1), gives=expected)


def test_strings_pass_through_branches_and_loops():
    def fizz_buzz(n):
        message = c("")
        for i in gk.range(1, n + 1):
            if i % 3 == 0:
                word = c("Fizz")
            elif i % 5 == 0:
                word = c("Buzz!")
            else:
                word = gk.as_string(i)
            message += word + " "
        return message

    check_both(fizz_buzz, c(7), gives=b"1 2 Fizz 4 Buzz! Fizz 7 ")


def test_a_long_loop_keeps_its_strings_narrow():
    """If the width doubled or grew with each pass, this would not end."""

    @gk.function
    def rotate(s, n):
        for _ in range(n):
            s = strings.substr(s + s, 1, 3)
        return s

    assert rotate(c("abc"), np.int64(300_001)).numpy() == b"bca"


def test_a_captured_tensor_is_read_on_each_call_and_may_be_looped_over():
    def longest(prefix):
        best = prefix
        for word in vocabulary:
            if strings.length(word) > strings.length(best):
                best = word
        return prefix + best

    vocabulary = c([str(7**n % 1000) for n in range(20)])
    compiled = check_both(longest, c(">"), gives=b">343")
    vocabulary = c(["x" * n for n in range(20)])
    assert compiled(c("<<")).numpy() == b"<<" + b"x" * 19
    assert compiled.experimental_get_tracing_count() == 1


def test_signatures_and_the_standalone_graph():
    @gk.function
    def greet(name):
        return "Hello, " + name

    concrete = greet.get_concrete_function(gk.TensorSpec([], gk.string))
    assert concrete.structured_outputs == gk.TensorSpec([], gk.string)
    assert plain([concrete("Ann"), concrete(c("Bartholomew")), greet(c(""))]) == [
        *(b"Hello, Ann", b"Hello, Bartholomew", b"Hello, ")
    ]
    assert greet.experimental_get_tracing_count() == 1
    with pytest.raises(TypeError, match="dtype=string"):
        concrete(c(1))
    ops = concrete.standalone().module.entry.body.walk()
    lines = {op.attrs["name"]: op.location for op in ops if op.kind is host.string_op}
    assert lines["add"].line == greet.python_function.__code__.co_firstlineno + 2


def test_numpy_function_takes_and_gives_strings():
    def titled(s):
        return gk.numpy_function(bytes.title, [s], gk.string) + "!"

    check_both(titled, c("ab cd\0"), gives=b"Ab Cd\0!")


def test_a_saved_model_keeps_strings_and_prints(tmp_path, capsys):
    model = gk.Module()

    @gk.function(input_signature=[ANY_WORDS])
    def shout(words):
        gk.print(words)
        return strings.upper(words, "utf-8")

    model.shout = shout
    gk.saved_model.save(model, tmp_path / "model")
    loaded = gk.saved_model.load(tmp_path / "model")
    assert plain(loaded.shout(c(["é\0", ""]))) == ["É\0".encode(), b""]
    assert capsys.readouterr().err == '["é\\000" ""]\n'
