"""What is in the objects for each target, as other people's tools read it."""

import re
import subprocess

import numpy as np
import pytest

import graphkiln as gk
from graphkiln.codegen.processors import FAMILIES
from graphkiln.codegen.targets import TARGET_NAMES, named_target
from support import boards
from support.boards import Call, Workspace
from support.tools import needs

BARE_METAL = [name for name in TARGET_NAMES if named_target(name).bare_metal]


def dense(x, w, b):
    return np.tanh(x @ w + b)


def traced(function, *shapes, dtype=np.float32):
    specs = (gk.TensorSpec(shape, dtype) for shape in shapes)
    return gk.function(function).get_concrete_function(*specs)


def layer(rows=1, inputs=32, outputs=16):
    return traced(dense, [rows, inputs], [inputs, outputs], [outputs])


def output_of(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize(
    "shape", [(1, 32, 16), (1, 8, 4), (1, 640, 128), (7, 33, 10), (64, 256, 255), (None, 32, 16)]
)
def test_a_dense_layer_with_tanh_takes_under_2_kb_on_a_cortex_m4(shape, tmp_path):
    found = gk.export(layer(*shape), tmp_path / "dense.o", target="cortex-m4").needs
    assert found.flash_bytes < 2000
    assert found.external == ()
    assert found.functions["dense"].workspace_bytes == 0


def test_float32_code_needs_no_float64_on_a_single_precision_fpu(tmp_path):
    def everything(x, y):
        angles = np.sin(x) + np.tan(y) + np.arctan2(x, y) + np.hypot(x, y)
        return angles, x**y, x % y, x // y, np.log1p(np.exp(x)), np.sqrt(np.rint(x)), x.sum(), x @ y

    found = gk.export(traced(everything, [999], [999]), tmp_path / "f.o", target="cortex-m4").needs
    assert found.external == ()


@pytest.mark.parametrize(
    ("target", "instruction"),
    [
        ("cortex-m55", r"vfma\.f32\s+q\d"),
        ("wasm32", r"f32x4\.mul"),
        ("aarch64", r"fmla\s+v\d+\.4s"),
    ],
)
def test_products_use_vectors(target, instruction):
    assert re.search(instruction, layer().dump("asm", target))


@pytest.mark.parametrize("target", ["cortex-m0", "wasm32"])
def test_a_dump_for_32_bits_shows_what_an_export_holds(target):
    text = traced(lambda x: x[x > 0].sum(), [9]).dump("llvm", target)
    assert "graphkiln.runtime" not in text
    assert "_workspace_bytes" in text


@needs("readelf")
@pytest.mark.parametrize(
    ("target", "options", "present", "absent"),
    [
        ("cortex-m0", {}, ["v6S-M"], ["Tag_FP_arch", "VFP_args"]),
        ("cortex-m3", {}, ["Tag_CPU_arch: v7\n"], ["Tag_FP_arch", "VFP_args"]),
        ("cortex-m4", {}, ["v7E-M", "VFPv4-D16", "SP only", "VFP_args: VFP registers"], []),
        ("cortex-m4", {"float_abi": "softfp"}, ["VFPv4-D16"], ["VFP_args"]),
        ("cortex-m4", {"float_abi": "soft"}, ["v7E-M"], ["Tag_FP_arch", "VFP_args"]),
        ("cortex-m4", {"features": "+soft-float,-fpregs"}, [], ["Tag_FP_arch", "VFP_args"]),
        ("cortex-m4", {"cpu": "cortex-m33"}, ["v8-M.mainline", "VFP_args: VFP registers"], []),
        ("cortex-m7", {}, ["FPv5/FP-D16", "VFP_args: VFP registers"], ["SP only"]),
        ("cortex-m7", {"features": "-fp64"}, ["FPv5/FP-D16", "SP only"], []),
        ("cortex-m33", {}, ["SP only", "VFP_args: VFP registers", "DSP_extension"], []),
        ("cortex-m55", {}, ["v8.1-M.mainline", "MVE Integer and FP", "VFP_args: VFP"], []),
        ("cortex-m55", {"features": "-mve"}, ["VFP_args: VFP registers"], ["MVE"]),
        ("riscv32", {}, ["RVC, soft-float ABI"], ["_f2p"]),
        ("riscv32", {"features": "-c"}, ["_m2p"], ["RVC"]),
        ("riscv32-fpu", {}, ["single-float ABI", "_f2p"], []),
        ("riscv32-fpu", {"float_abi": "softfp"}, ["soft-float ABI", "_f2p"], []),
        ("riscv32-fpu", {"features": "+d"}, ["double-float ABI"], []),
    ],
)
def test_abi_tags(target, options, present, absent, tmp_path):
    code, _ = gk.export(layer(), tmp_path / "dense.o", target=target, **options)
    tags = output_of("readelf", "-hA", code)
    assert [tag for tag in [*present, *absent] if tag in tags] == present


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options"),
    [
        pytest.param(name, options, marks=boards.on_board(name))
        for name, options in [
            ("cortex-m4", {"float_abi": "soft"}),
            ("cortex-m4", {"float_abi": "softfp"}),
            ("cortex-m7", {"features": "-fp64"}),
            ("cortex-m55", {"float_abi": "soft"}),
            ("riscv32", {"features": "-m,-c"}),
            ("riscv32-fpu", {"features": "+d"}),
            ("riscv32-fpu", {"float_abi": "ilp32"}),
            ("wasm32", {"features": "-simd128"}),
        ]
    ],
    ids=str,
)
def test_overridden_presets_link_and_run(name, options, tmp_path):
    def mixed(x, w, b):
        return np.floor(np.sqrt(abs(dense(x, w, b).astype(np.float64))) * 1e3).astype(np.float16)

    rng = np.random.default_rng(0)
    arrays = [rng.integers(-2, 3, shape).astype("f4") / 4 for shape in ((40, 32), (32, 9), (9,))]
    concrete, expected = gk.function(mixed).get_concrete_function(*arrays), mixed(*arrays)
    code = gk.export(concrete, tmp_path / "f.o", target=name, **options)
    workspace = Workspace(code.needs.functions["mixed"].workspace_bytes)
    call = Call("mixed", [*arrays, np.zeros_like(expected), workspace])
    (result,) = boards.run(named_target(name, **options), code[:1], [call])
    np.testing.assert_allclose(result.arrays[3], expected, atol=1)


@pytest.mark.slow
@boards.on_board("cortex-m4")
def test_the_linker_drops_functions_and_weights_that_firmware_does_not_use(tmp_path):
    table = np.linspace(0, 1, 5000, dtype=np.float32)
    functions = {"kept": layer(), "dropped": traced(lambda x: np.sin(x) * table, [5000])}
    code, _ = gk.export(functions, tmp_path / "both.o", target="cortex-m4", name="both")
    (tmp_path / "main.c").write_text(
        '#include "both.h"\nint main(void) { return kept(0, 0, 0, 0, 0); }'
    )
    boards.link_program("cortex-m4", ["main.c", code], tmp_path)
    sizes = [int(output_of("size", x).split()[6]) for x in (code, tmp_path / "program")]
    assert sizes[0] > table.nbytes
    assert sizes[1] < 1500


@needs("readelf")
@pytest.mark.parametrize("target", BARE_METAL)
def test_bare_metal_objects_have_no_writable_data_and_no_constructors(target, tmp_path):
    weights = np.linspace(0, 1, 99)
    function = traced(lambda x: np.sin(x * weights), [99], dtype=np.float64)
    code, _ = gk.export(function, tmp_path / "f.o", target=target, name="f")
    flags = re.findall(
        r"^ +\[ *\d+\] (\S+).* ([A-Z]*) +\d+ +\d+ +\d+$", output_of("readelf", "-SW", code), re.M
    )
    assert any(name.startswith(".rodata") for name, _ in flags)
    assert [name for name, letters in flags if "W" in letters] == []


@needs("llvm-readobj")
@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ("macos-arm64", ["Mach-O arm64", "Name: _dense "]),
        ("macos-x86-64", ["Mach-O 64-bit x86-64", "Name: _dense "]),
        ("ios-arm64", ["Mach-O arm64", "Name: _dense ", "Platform: ios"]),
        ("windows-x86-64", ["COFF-x86-64", "/EXPORT:dense", "Name: _fltused", "Name: .pdata"]),
        ("windows-arm64", ["COFF-ARM64", "/EXPORT:dense", "Name: .pdata"]),
        ("android-arm64", ["elf64-littleaarch64", "Name: dense "]),
        ("android-x86-64", ["elf64-x86-64", "Name: dense "]),
    ],
)
def test_objects_for_other_systems(target, expected, tmp_path):
    export = gk.export(layer(None, 300, 70), tmp_path / "dense.o", target=target)
    options = ["--symbols", "--sections", "--coff-directives", "--macho-version-min"]
    text = output_of("llvm-readobj", *options, export[0])
    assert [part for part in expected if part not in text] == []
    assert export.needs.external == ()


@pytest.mark.parametrize("target", ["aarch64", "macos-arm64", "windows-arm64", "android-arm64"])
def test_x18_is_left_alone_where_the_system_owns_it(target):
    def crowded(*arrays):
        return sum(x * x[::-1] for x in arrays)

    text = traced(crowded, *[[999]] * 30).dump("asm", target)
    assert bool(re.search(r"\b[wx]18\b", text)) == (target == "aarch64")


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["x86-64", "aarch64", "cortex-m55", "riscv32", "wasm32"])
def test_llvm_knows_every_cpu_and_feature_that_can_be_named(preset, capfd):
    """It complains of the others on standard error, if it does not end the process."""
    family, function = FAMILIES[named_target(preset).architecture], layer(1, 4, 8)
    fixed = family.with_needs(family.essential.split())
    choices = [{"cpu": cpu} for cpu in family.cpus]
    choices += [{"features": sign + x} for x in family.features if x not in fixed for sign in "+-"]
    for options in choices:
        assert function.dump("asm", named_target(preset, **options))
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("target", BARE_METAL)
def test_a_sign_can_be_taken_from_a_float16(target, tmp_path):
    def with_sign(x):
        return np.copysign(np.float32(3), x), np.copysign(np.float64(3), x)

    export = gk.export(traced(with_sign, [], dtype=np.float16), tmp_path / "f.o", target=target)
    assert export.needs.code_bytes < 400
