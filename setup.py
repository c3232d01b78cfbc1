"""Builds the kernels: Cython runs once, then the C compiler once per instruction set and precision.

CYCNN_BUILDS=avx2_float32,... builds only those, for a quick edit loop. CYCNN_SANITIZE=1 adds
AddressSanitizer, UBSan and Cython's bounds checks.
"""

import copy
import os
import sysconfig
import tempfile
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError, LinkError

KERNELS = Path("cycnn/kernels")
SANITIZE = bool(os.environ.get("CYCNN_SANITIZE"))

AVX2 = ["-mavx2", "-mfma"]
AVX512 = [*AVX2, "-mavx512f", "-mavx512dq", "-mavx512bw", "-mavx512vl"]
ARM = sysconfig.get_platform().endswith(("aarch64", "arm64"))
TARGETS = {"neon": []} if ARM else {"avx512": AVX512, "avx2": AVX2, "sse2": []}
PRECISIONS = {"float32": [], "float64": ["-DCYCNN_FLOAT64"]}

FLAGS = [
    "-O3",  # at -O2 a tile's sums stay in memory
    "-ffp-contract=off",  # the kernels ask for each fused multiply-add themselves
    "-fno-math-errno",
    "-fno-wrapv",
    "-falign-loops=64",  # where in a cache line a tile loop starts can change its speed by a tenth
    "-Wno-unused-function",
    "-DCYTHON_INLINE=inline __attribute__((always_inline))",
    "-DPy_LIMITED_API=0x030B0000",
]
# GCC alone takes these. Without them it leaves large tiles rolled, loads so early on Arm that sums
# spill, spends row pointers on induction variables, and turns short loops into calls of memset.
GCC_FLAGS = [
    "--param=max-completely-peel-times=32",
    "--param=max-completely-peeled-insns=1000",
    "--param=max-peel-branches=400",
    "-fno-schedule-insns",
    "-fno-ivopts",
    "-fno-tree-loop-distribute-patterns",
    "-fno-tree-slp-vectorize",
]
SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"] if SANITIZE else []


def extension(name: str) -> Extension:
    return Extension(
        f"cycnn.kernels.{name}",
        [str(KERNELS / f"{name}.pyx")],
        include_dirs=[str(KERNELS)],
        depends=[str(KERNELS / "simd.h")],
        extra_compile_args=[*FLAGS, *SANITIZERS, *(["-O1", "-g1"] if SANITIZE else ["-g0"])],
        extra_link_args=SANITIZERS,
        py_limited_api=True,
    )


def builds_of(native: Extension) -> list[Extension]:
    builds = {
        f"{target}_{precision}": [*target_flags, *precision_flags]
        for precision, precision_flags in PRECISIONS.items()
        for target, target_flags in TARGETS.items()
    }
    wanted = os.environ.get("CYCNN_BUILDS", ",".join(builds)).split(",")
    if unknown := [name for name in wanted if name not in builds]:
        raise SystemExit(f"CYCNN_BUILDS names {unknown}, but the builds are {', '.join(builds)}")
    return [
        Extension(
            f"cycnn.kernels.{name}",
            native.sources,
            include_dirs=native.include_dirs,
            depends=native.depends,
            extra_compile_args=[
                *native.extra_compile_args,
                *builds[name],
                f"-DPyInit_native=PyInit_{name}",
            ],
            extra_link_args=native.extra_link_args,
            py_limited_api=True,
        )
        for name in wanted
    ]


class BuildKernels(build_ext):
    def build_extensions(self) -> None:
        openmp = ["-fopenmp"] if self.accepts(["-fopenmp"], "#include <omp.h>") else []
        tuning = GCC_FLAGS if self.accepts(["-Werror", *GCC_FLAGS]) else []
        for built in self.extensions:
            built.extra_compile_args = [*built.extra_compile_args, *openmp, *tuning]
            built.extra_link_args = [*built.extra_link_args, *openmp]
        self.parallel = os.cpu_count()
        super().build_extensions()

    def build_extension(self, built: Extension) -> None:
        # The builds share a C file, so each needs its own folder for the object file.
        own = copy.copy(self)
        own.build_temp = os.path.join(self.build_temp, built.name)
        build_ext.build_extension(own, built)

    def accepts(self, flags: list[str], header: str = "") -> bool:
        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder, "probe.c")
            source.write_text(f"{header}\nint main(void) {{ return 0; }}\n")
            try:
                objects = self.compiler.compile([str(source)], folder, extra_postargs=flags)
                self.compiler.link_executable(objects, "probe", folder, extra_postargs=flags)
            except (CompileError, LinkError):
                return False
        return True


*plain, native = cythonize(
    [extension("cpu"), extension("calls"), extension("native")],
    build_dir="build/checked" if SANITIZE else "build",
    compiler_directives={
        "language_level": 3,
        "boundscheck": SANITIZE,
        "initializedcheck": SANITIZE,
        "wraparound": False,
        "cdivision": True,
        "auto_pickle": False,
        "binding": False,
    },
)
setup(
    ext_modules=[*plain, *builds_of(native)],
    cmdclass={"build_ext": BuildKernels},
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
