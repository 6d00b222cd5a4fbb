import shlex
import sys
from pathlib import Path

import pytest
import torch
from torch._inductor import codecache, cpp_builder, cpu_vec_isa, exc

from magicc.dynamo import pins
from magicc.dynamo.meter import Meter
from magicc.dynamo.patches import Patch


def test_a_link_that_is_cut_short_leaves_no_library(tmp_path):
    pins.build_atomically()
    library = tmp_path / "kernel.so"
    linker = "import sys; open(sys.argv[2], 'w').write('half'); sys.exit(1)"
    with pytest.raises(exc.CppCompileError):
        cpp_builder.run_compile_cmd(shlex.join([sys.executable, "-c", linker, "-o", str(library)]), str(tmp_path))
    assert [file.read_text() for file in tmp_path.glob("kernel.so?*")] == ["half"]
    assert not library.exists()


def test_inductor_builds_a_kernel_through_the_hooks(tmp_path):
    commands, hashed = [], []

    def see_command(original, command, *args, **kwargs):
        commands.append(shlex.split(command))
        return original(command, *args, **kwargs)

    def see_hash(original, content, extra="", *args, **kwargs):
        hashed.append(extra)
        return original(content, extra, *args, **kwargs)

    cpu_vec_isa.pick_vec_isa()  # on some CPUs it builds test programs, whatever `vec_isa_ok` says
    probes = set(tmp_path.rglob("*.so"))
    # These go in first, so they see what the hooks under test pass on.
    Patch.RUN_COMPILER.listen(see_command)
    Patch.KERNEL_HASH.listen(see_hash)
    pins.build_atomically()
    pins.skip_precompiled_header()
    pins.name_kernels_portably()
    meter = Meter()

    source = '#include <cstdint>\nextern "C" int64_t kernel(int64_t number) { return number + 1; }'
    codecache.CppPythonBindingsCodeCache.load_pybinding(["int64_t"], source)(1)

    assert meter.counts().kernel_builds == 1
    [command] = commands  # so no header was precompiled
    assert command[command.index("-o") + 1].endswith(".tmp")
    assert len(set(tmp_path.rglob("*.so")) - probes) == 1
    assert not list(tmp_path.rglob("*.tmp"))
    assert any("<torch>" in extra for extra in hashed)
    assert not any(str(Path(torch.__file__).parent) in extra for extra in hashed)
