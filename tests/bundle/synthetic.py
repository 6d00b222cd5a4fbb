"""Bundles and cache folders with torch's layout and names, made without torch."""

import json
import pickle
import random
import struct
import types
from dataclasses import replace
from pathlib import Path

from magicc.bundle.environment import Code, Environment
from magicc.bundle.files import find_damage
from magicc.bundle.manifest import bundle_digest, read_manifest
from magicc.bundle.records import Fingerprint, Manifest, ServingConfig
from magicc.bundle.staging import staging_for
from magicc.bundle.torch_cache.entries import content_name
from magicc.location import Location
from magicc.prove.records import Coverage
from magicc.trace.pins import Pins
from magicc.trace.records import Condition, Frame, GuardInput, Trace

HERE = Environment("3.11", "2.13.0", "linux-x86_64", "cpu", "AVX2", ("avx", "avx2"), torch_path="/torch")
ELSEWHERE = replace(HERE, cpu="AVX512", cpu_features=("avx", "avx2", "avx512f"))
CONFIG = {"model": "model.py:build", "sizes": {"n": "2..64"}, "inputs": [{"shape": ["n"]}]}
SOURCES = {"model.py": b"def build(): ...\n"}


def machine(environment=HERE):
    return lambda devices: dict.fromkeys(devices, environment)


def library(filler=b"code"):
    """The least that is a whole ELF file."""
    body = filler * 64
    header = struct.pack("<6s12xH12xQQ6xHHHH2x", b"\x7fELF\x02\x01", 62, 0, 64 + len(body), 0, 0, 64, 1)
    return header + body + struct.pack("<4xI16xQQ24x", 1, 64, len(body))


def put(file, content):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(content.encode() if isinstance(content, str) else content)
    return file


def add_graph(cache, name, guards="2 <= L['t0']", threads=1, salt=""):
    """One file of every kind that a graph leaves. Returns its entry."""
    hashed = content_name(name.encode())
    code = f"{name}_0 = async_compile.triton('', cc=90)\ndef call(args):\n    pass\n"
    lines = [f"[{name}] gm: {name}", "[b] example_inputs[0]: ('s0',)", f"[{threads}] thread_count: {threads}"]
    fields = {"source_code": code, "guards_expr": guards, "_time_taken_ns": 2 * 10**9, "salt": salt}
    entry = pickle.dumps(types.SimpleNamespace(**fields, _fx_graph_cache_debug_lines=lines))
    outer = pickle.dumps(types.SimpleNamespace(guards_expr=guards, graph=f"f{hashed}", salt=salt))
    wrapper, kernel = f"c{content_name(code.strip().encode())}", cache / "triton" / f"{hashed.upper()}A"
    put(cache / "aotautograd" / f"a{hashed}" / content_name(outer), outer)
    put(cache / "tags" / f"f{hashed}.json", '{"the default dtype": "torch.float32"}')
    put(cache / wrapper[1:3] / f"{wrapper}.py", code)
    put(cache / hashed[:2] / f"c{hashed}.main.cpp", "void kernel() { return; }")
    put(cache / hashed[:2] / f"c{hashed}.main.so", library(b"code" + salt.encode()))
    put(cache / hashed[:2] / f"{name.encode().hex():0<64}.best_config", '{"XBLOCK": 256, "time_taken_ms": 500}')
    put(kernel / f"{name}.cubin", library())
    put(kernel / f"{name}.json", '{"target": {"backend": "cuda", "arch": 90}}')
    children = {f"{name}.{ending}": f"/gone/{name}.{ending}" for ending in ("cubin", "json")}
    put(kernel / f"__grp__{name}.json", json.dumps({"child_paths": children}))
    return put(cache / "fxgraph" / hashed[:2] / f"f{hashed}" / content_name(entry), entry)


def trace(name, at, condition):
    size = GuardInput("L['x'].size()[0]", "size", at, "args[0].size[0]", symbol="s0")
    frame = Frame("forward", Location("model.py", 1), {"q0": size}, (Condition(condition, "guard"),), key=name)
    return Trace("inference", {"n": at}, {"n": at}, (frame,))


def warm(out, graphs=("first", "second"), environment=HERE, salt="", config=CONFIG, traces=None):
    """Does with the store what `magicc warm` does, resuming included."""
    fingerprint = Fingerprint(salt if traces is None else "", 1, environment, Code(), Pins())
    with staging_for(out, lambda: None) as staging:
        earlier = staging.unfinished()
        done = earlier[1] if earlier and earlier[0] == fingerprint else []
        if not done:
            staging.clear()
        staging.begin(list(done), lambda: fingerprint)
        for at, name in list(enumerate(graphs))[len(done) :]:
            add_graph(staging.cache, name, salt=salt)
            done.append(traces[at] if traces else trace(name, at + 2, "q0 >= 2"))
            staging.record(done[-1])
        serving, coverage = ServingConfig({}, 1, {}, {}, Pins()), Coverage("proved", True, len(graphs))
        staging.publish(Manifest("0", config, ".", "/gone", fingerprint, serving, coverage, (), (), {}), done, SOURCES)
    return out


def sound_digest(bundle):
    manifest = read_manifest(bundle)
    assert not find_damage(bundle, manifest)
    return bundle_digest(manifest)


def tree(folder):
    return {str(file.relative_to(folder)): file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


def harms(content, seed=0):
    """The content with a flipped bit, cut, and empty."""
    chance = random.Random(seed)
    flipped = bytearray(content)
    flipped[chance.randrange(len(content))] ^= 1 << chance.randrange(8)
    return {"flipped": bytes(flipped), "cut": content[: len(content) // 2], "empty": b""}
