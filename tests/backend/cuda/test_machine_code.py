"""Kernels compile for each kind of card, fit it, and are launched as their machine code expects."""

import re
import subprocess
import sys
import types
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

pytest.importorskip("cupy")
pytest.importorskip("triton")

from gpukm.backend.cuda.launch import Launcher
from gpukm.backend.cuda.tiles import first_tiles
from gpukm.backend.types import SIGNIFICAND_BITS
from tests.support.cuda.double import check_call, real
from tests.support.cuda.machine_code import CARDS, disassembly, toolkit, usage, variants

WIDTHS = (3, 16, 32, 64, 128, 768)
# A few registers' worth, in the tiles that use all 255.
MAX_SPILLED_BYTES = 192
PARAMETER_BITS = {"i32": 32, "fp32": 32}


def assert_sound(variant, capability):
    compiled = variant.compile(capability)
    ptx, name = compiled.asm["ptx"], variant.kernel.__name__
    assert compiled.metadata.shared <= CARDS[capability], name
    assert usage(compiled).stack_bytes <= MAX_SPILLED_BYTES, name
    # The interpreter cannot see these.
    assert not re.search(r"fma\.\w+\.f64|approx\.\S*f64|cvt\.\S*ftz|ld\.global\.nc", ptx), name
    if (
        name in ("screen", "rescreen", "rescreen_groups", "sift")
        and variant.signature["table"] == "*fp16"
        and capability >= 80
    ):
        assert {90: "wgmma.mma_async", 100: "tcgen05.mma"}.get(capability, "mma.sync") in ptx
    # The launcher passes the signature's arguments, and then two null pointers.
    kinds = [kind for kind in variant.signature.values() if kind != "constexpr"]
    declared = re.findall(r"\.param \.[a-z](\d+)", ptx[ptx.index(".entry") : ptx.index(".reqntid")])
    assert list(map(int, declared)) == [PARAMETER_BITS.get(kind, 64) for kind in kinds] + [64, 64]
    assert not compiled.metadata.global_scratch_size
    assert f".reqntid {32 * compiled.metadata.num_warps}" in ptx


def first_screens():
    """Each card with one width for each of its tiles."""
    for capability in CARDS:
        tiles = {width: first_tiles(width, capability, False)[0] for width in WIDTHS}
        widths = {(tile, width > 64): width for width, tile in tiles.items()}
        yield from ((capability, width) for width in widths.values())


@pytest.mark.parametrize(("capability", "n_features"), list(first_screens()))
def test_every_tile_of_the_first_screen(capability, n_features):
    first = next(
        variant for variant in variants(capability, n_features) if variant.kernel.__name__ == "screen"
    )
    assert_sound(first, capability)


@pytest.mark.parametrize(
    ("capability", "n_features", "dtype", "cosine"),
    [
        (75, 20, ml_dtypes.bfloat16, False),
        (80, 5, np.float64, True),
        (86, 1, np.uint8, False),
        (89, 100, np.float16, True),
        (90, 768, np.float32, False),
        (120, 16, np.float32, False),
    ],
)
def test_every_kernel_of_a_fit(capability, n_features, dtype, cosine):
    for variant in dict.fromkeys(variants(capability, n_features, dtype, cosine)):
        assert_sound(variant, capability)


@pytest.mark.parametrize("capability", [90, 100])
def test_the_first_screen_of_unit_rows_that_fill_the_registers(capability):
    asked = variants(capability, 100, np.float16, cosine=True)
    assert_sound(next(variant for variant in asked if variant.kernel.__name__ == "screen"), capability)


@pytest.mark.slow
@pytest.mark.parametrize("n_features", [3, 16, 768])
@pytest.mark.parametrize("capability", CARDS)
def test_the_kernels_of_questions(capability, n_features):
    for variant in dict.fromkeys(variants(capability, n_features, counts=[2, 6, 12])):
        assert_sound(variant, capability)


@pytest.mark.slow
@pytest.mark.parametrize("n_features", WIDTHS)
@pytest.mark.parametrize("capability", CARDS)
def test_every_kernel_at_every_width(capability, n_features):
    test_every_kernel_of_a_fit(capability, n_features, np.float32, False)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", SIGNIFICAND_BITS)
@pytest.mark.parametrize(("capability", "n_features", "cosine"), [(89, 7, True), (90, 200, False)])
def test_every_kernel_for_every_type(capability, n_features, dtype, cosine):
    test_every_kernel_of_a_fit(capability, n_features, np.dtype(dtype), cosine)


@pytest.mark.parametrize("n_features", [3, 64, 200])
def test_a_new_row_or_centre_count_compiles_nothing(n_features):
    expected = set(variants(90, n_features))
    for n_rows, k in [(16, 16), (4097, 300), (1 << 17, 2)]:
        assert set(variants(90, n_features, n_rows=n_rows, k=k)) <= expected


@pytest.mark.parametrize("widths", [(17, 20, 31), (72, 96, 128), (136, 384, 768, 4096), (130, 300, 999)])
def test_a_new_width_of_the_same_class_compiles_nothing(widths):
    first, *others = (variants(90, n_features) for n_features in widths)
    assert others == [first] * len(others)


def test_cupy_is_handed_the_cubin_and_its_launch_sizes():
    variant, calls = next(v for v in variants(90, 64) if v.kernel.__name__ == "screen"), []

    def function(*args, **kwargs):
        calls.append((args, kwargs))

    def module(**kwargs):
        check_call(real.RawModule, (), kwargs)
        assert Path(kwargs["path"]).read_bytes().startswith(b"\x7fELF")
        return types.SimpleNamespace(get_function={"screen": function}.__getitem__)

    cuda = types.SimpleNamespace(runtime=types.SimpleNamespace(driverGetVersion=lambda: 99_000))
    Launcher(types.SimpleNamespace(RawModule=module, cuda=cuda), 90).load(variant)(7, ["argument"])
    shared = variant.compile(90).metadata.shared
    assert calls == [(((7,), (128,), ("argument", None, None)), {"shared_mem": shared})]
    assert vars(function) == {"max_dynamic_shared_size_bytes": shared}
    assert hasattr(real.RawKernel, "max_dynamic_shared_size_bytes")


LOAD_ON_CUDA_12 = """
from unittest import mock
from gpukm.backend.cuda.launch import Launcher
from tests.support.cuda.machine_code import variants

cupy = mock.Mock(**{"cuda.runtime.driverGetVersion.return_value": 12040})
for capability in (89, 90, 100, 120):
    Launcher(cupy, capability).load(variants(capability, 3)[0])
    print(cupy.RawModule.call_args.kwargs["path"])
Launcher(cupy, 90).load(next(v for v in variants(90, 128) if v.kernel.__name__ == "accumulate"))
print(cupy.RawModule.call_args.kwargs["path"])
"""


def test_a_cuda_12_driver_gets_cuda_12_machine_code():
    """In a process of its own, as the choice of assembler lasts."""
    command, root = [sys.executable, "-c", LOAD_ON_CUDA_12], Path(__file__).parents[3]
    cubins = subprocess.check_output(command, cwd=root, text=True).splitlines()
    assert [toolkit(cubin) for cubin in cubins] == [12] * 5
    # That assembler can drop the constant of a packed 16-bit sum, and `accumulate` has such sums. See
    # https://github.com/triton-lang/triton/issues/11581.
    listing = disassembly(cubins[-1])
    assert "RED" in listing
    assert not re.search(r"VIADD\.16x2 [^;]*, 0x0 *;", listing)
