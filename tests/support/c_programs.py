"""Builds and runs C programs against exported libraries, in the current folder."""

import subprocess

import graphkiln as gk

STRICT = ["-Wall", "-Wextra", "-pedantic", "-Werror"]


def sh(*command, **options):
    done = subprocess.run(command, capture_output=True, timeout=120, **options)
    assert done.returncode == 0, (done.returncode, done.stderr.decode())
    return done.stdout


def concrete(function, *types):
    return gk.function(function).get_concrete_function(*types)


def f32(*shape):
    return gk.TensorSpec(shape, gk.float32)


def run_c(headers, body, *libraries, compiler=("cc",), runner=(), stdin=b"", before=""):
    """What a program prints, whose `main` has `body` and follows the text `before`."""
    includes = "".join(f'#include "{header}.h"\n' for header in headers)
    source = (
        f"#include <stdio.h>\n#include <stdlib.h>\n{includes}{before}\nint main(void) {{{body}}}\n"
    )
    flags = ["-std=c11", *STRICT, "-I.", "-o", "program"]
    sh(*compiler, *flags, "-xc", "-", "-xnone", *libraries, input=source.encode())
    return sh(*runner, "./program", input=stdin)


def assert_clean_headers(*headers):
    source = "".join(f'#include "{header}.h"\n' for header in headers).encode()
    for language in (["cc", "-std=c99", "-xc"], ["c++", "-std=c++11", "-xc++"]):
        sh(*language, *STRICT, "-fsyntax-only", "-I.", "-", input=source)
