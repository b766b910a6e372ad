"""Compiling for an H100 with no card at hand, and counting what the program's kernels move.

A kernel's bytes are those of its operands and results, once each. A gather reads no more than it
writes, and an update in place moves only the update. That estimates traffic, and ignores caches.
"""

import math
import re
from typing import NamedTuple

import jax
from jax.experimental import topologies

H100 = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "shared_memory_per_block": 48 * 1024,
    "shared_memory_per_block_optin": 227 * 1024,
    "shared_memory_per_core": 228 * 1024,
    "registers_per_core_limit": 2**16,
    "registers_per_block_limit": 2**16,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "l2_cache_size": 50 * 2**20,
    "device_memory_size": 84_929_347_584,
    "memory_bandwidth": 3_352_320_000_000,
    "cuda_compute_capability": "{ major: 9 }",
}
NO_KERNEL = ("parameter", "constant", "tuple", "get-tuple-element", "bitcast", "after-all")
UPDATES = ("dynamic-update-slice", "scatter")


class Cost(NamedTuple):
    """`open_loops` have no fixed length, so they return to the host. Each counts as one pass."""

    kernels: int = 0
    bytes: int = 0
    open_loops: int = 0
    float_scatter_adds: int = 0

    def plus(self, other: "Cost", times: int = 1) -> "Cost":
        kernels, moved = self.kernels + times * other.kernels, self.bytes + times * other.bytes
        return Cost(kernels, moved, *(a + b for a, b in zip(self[2:], other[2:], strict=True)))


class Instruction(NamedTuple):
    name: str
    result: str
    operation: str
    operands: list[str]
    attributes: str

    def called(self, key: str) -> list[str]:
        found = re.search(rf"{key}=(\{{.*?\}}|\S+)", self.attributes)
        return re.findall(r"%([\w.-]+)", found[1]) if found else []


def compiled(function, *arguments) -> jax.stages.Compiled:
    """The optimised program, for arguments given as arrays or shapes."""
    card = " ".join(f"{name}: {value}" for name, value in H100.items())
    versions = "dnn_version_info { major: 9 minor: 7 } runtime_version { major: 13 }"
    target = f'gpu_device_info {{ {card} }} platform_name: "CUDA" {versions}'
    found = topologies.get_topology_desc("h100", "cuda", target_config=target, topology="1x1x1")
    sharding = jax.sharding.SingleDeviceSharding(found.devices[0])
    shapes = jax.tree.map(
        lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding),
        jax.eval_shape(lambda *given: given, *arguments),
    )
    return jax.jit(function).lower(*shapes).compile()


class Program:
    def __init__(self, text: str) -> None:
        self.entry = re.search(r"^ENTRY %([\w.-]+)", text, re.MULTILINE)[1]
        blocks = re.findall(r"^(?:ENTRY )?%([\w.-]+) [^\n]*\{\n(.*?)^\}", text, re.M | re.S)
        self.computations = {name: _instructions(body) for name, body in blocks}

    def cost(self, computation: str | None = None) -> Cost:
        total, instructions = Cost(), self.computations[computation or self.entry]
        for step in instructions.values():
            if step.operation == "while":
                trips = re.search(r'"known_trip_count":\{"n":"(\d+)"', step.attributes)
                total = total.plus(self.cost(*step.called("body")), int(trips[1]) if trips else 1)
                total = total.plus(Cost(open_loops=int(not trips)))
            elif step.operation in ("call", "conditional"):
                inner = step.called("to_apply") + step.called("branch_computations")
                total = total.plus(max(map(self.cost, inner), key=lambda cost: cost.bytes))
                total = total.plus(Cost(open_loops=int(step.operation == "conditional")))
            elif step.operation not in NO_KERNEL:
                total = total.plus(self.kernel(step, instructions))
        return total

    def kernel(self, step: Instruction, around: dict[str, Instruction]) -> Cost:
        reads = [_bytes(around[name].result) for name in step.operands if name in around]
        written, adds = _bytes(step.result), 0
        if step.operation == "custom-call" and "cublas" in step.attributes:
            written = _bytes(step.result.split(", s8[")[0])  # the rest is an unused workspace
        for name in step.called("calls"):
            inner = self.computations[name]
            parameters = [line for line in inner.values() if line.operation == "parameter"]
            for parameter in parameters:
                position = int(parameter.operands[0])
                users = _users(parameter.name, inner)
                if all(u.operation in UPDATES and u.operands[0] == via for u, via in users):
                    updates = (u.operands[2 if u.operation == "scatter" else 1] for u, _ in users)
                    written += (
                        sum(_bytes(inner[update].result) for update in updates) - reads[position]
                    )
                    reads[position] = 0
                elif all(u.operation in ("gather", "dynamic-slice", "slice") for u, _ in users):
                    reads[position] = min(reads[position], sum(_bytes(u.result) for u, _ in users))
            adds = sum(map(self._adds_floats, inner.values()))
        return Cost(1, sum(reads) + written, 0, adds)

    def _adds_floats(self, step: Instruction) -> bool:
        if step.operation != "scatter" or not step.result.startswith("f"):
            return False
        (combiner,) = step.called("to_apply")
        return any(line.operation == "add" for line in self.computations[combiner].values())


def _instructions(body: str) -> dict[str, Instruction]:
    lines = re.findall(r"^\s*(?:ROOT )?%([\w.-]+) = (.*?) ([\w-]+)\((.*?)\)(.*)$", body, re.M)
    return {
        name: Instruction(name, result, kind, re.findall(r"%([\w.-]+)", inside) or [inside], rest)
        for name, result, kind, inside, rest in lines
    }


def _users(name: str, inner: dict[str, Instruction]) -> list[tuple[Instruction, str]]:
    """Each instruction that reads the value, and the name under which it does."""
    users = [reader for reader in inner.values() if name in reader.operands]
    renamed = [
        user
        for reader in users
        if reader.operation == "bitcast"
        for user in _users(reader.name, inner)
    ]
    return [(reader, name) for reader in users if reader.operation != "bitcast"] + renamed


def _bytes(shapes: str) -> int:
    return sum(
        int(bits or 8) // 8 * math.prod(int(size) for size in sizes.split(",") if size)
        for bits, sizes in re.findall(r"(?:pred|[a-z]+(\d+))\[([\d,]*)\]", shapes)
    )
