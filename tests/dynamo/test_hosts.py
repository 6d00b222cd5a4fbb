from unittest import mock

import torch
from torch._inductor import codecache, config, cpp_builder, cpu_vec_isa
from torch._subclasses import FakeTensorMode

from magicc.dynamo.pins import build_for_any_cpu, hide_cpu_features, key_graphs_by_their_devices


def key_of(*devices):
    with FakeTensorMode():
        inputs = [torch.empty(3, device=device) for device in devices]
    return codecache.compiled_fx_graph_hash(torch.fx.symbolic_trace(lambda x: x), inputs, {}, [])[0]


def with_gpu(name):
    return mock.patch.object(codecache.CacheBase, "get_system", lambda: {"device": {"name": name}, "hash": name})


def test_the_hosts_gpu_is_only_in_the_keys_of_graphs_that_use_one():
    with with_gpu("H100"):
        stock = key_of("cpu")
    assert stock != key_of("cpu")
    key_graphs_by_their_devices()
    keys = {}
    for name in ("H100", "T4"):
        with with_gpu(name):
            keys[name] = key_of("cpu"), key_of("meta")
    assert keys["H100"][0] == keys["T4"][0] == key_of("cpu")
    assert keys["H100"][1] != keys["T4"][1]


def test_a_cpu_scalar_does_not_put_the_thread_count_in_another_devices_key():
    key_graphs_by_their_devices()
    one = key_of("meta", "cpu")
    with mock.patch("torch.get_num_threads", lambda: 7):
        assert key_of("meta", "cpu") == one


def test_a_cpu_with_more_features_names_kernels_as_the_bundles_did(monkeypatch):
    monkeypatch.delenv("ATEN_CPU_CAPABILITY", raising=False)
    present = dict.fromkeys(["_is_avx2_supported", "_is_avx512_supported"], lambda: True)
    extra = ["_is_vnni_supported", "_is_amx_tile_supported", "_is_avx512_bf16_supported", "_init_amx"]
    with (
        mock.patch.multiple(torch.cpu, **present, **dict.fromkeys(extra, lambda: True)),
        mock.patch.object(cpu_vec_isa.VecISA, "check_build", lambda *_: True),
        mock.patch("platform.machine", lambda: "x86_64"),
    ):
        cpu_vec_isa.valid_vec_isa_list.cache_clear()
        assert "amx_tile" in cpu_vec_isa.x86_isa_checker()
        hide_cpu_features({"amx_tile", "avx512_vnni", "avx512_bf16", "gfni"})
        assert cpu_vec_isa.pick_vec_isa().build_arch_flags() == cpu_vec_isa.VecAVX512._arch_flags


def test_host_code_can_be_built_without_this_cpus_instructions():
    def flags():
        options = cpp_builder.CppTorchDeviceOptions(cpu_vec_isa.pick_vec_isa(), device_type="cpu", aot_mode=True)
        words = cpp_builder.CppBuilder("wrapper", "wrapper.cpp", options).get_command_line().split()
        return [word for word in words if word.startswith(("-march", "-mavx", "-mamx", "-mfma", "-DCPU_CAPABILITY"))]

    with mock.patch.object(cpu_vec_isa.VecISA, "check_build", lambda *_: True), config.patch(compile_threads=1):
        assert flags()
        build_for_any_cpu()
        assert flags() == []
