"""wgmma reads its registers while it runs. Nothing may write them before the next wait, and NVIDIA's assembler does not
see to that across a loop's turns. A race shows only now and then on a GPU, so this reads the machine code."""

import re
import shutil
import subprocess

import pytest
from llamas import random_llama

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not all(map(shutil.which, ["ptxas", "nvdisasm"])), reason="needs CUDA's ptxas and nvdisasm"),
]


def machine_code(ptx):
    subprocess.run(["ptxas", "-arch=sm_90a", "-c", ptx, "-o", ptx.with_suffix(".cubin")], check=True)
    listing = subprocess.check_output(["nvdisasm", "-c", ptx.with_suffix(".cubin")], text=True)
    return [
        label or line for label, line in re.findall(r"^(?:(\.L_x_\d+:)|\s+/\*[0-9a-f]{4,5}\*/\s+(.*))", listing, re.M)
    ]


def written_by(line):
    found = re.match(r"(?:@\S+ )?([A-Z][\w.]+) R(\d+)", line)
    if not found or found[1].startswith(("HGMMA", "ST")):
        return set()
    count = 4 if ".128" in found[1] else 2 if "WIDE" in found[1] or ".64" in found[1] else 1
    return set(range(int(found[2]), int(found[2]) + count))


def until_a_wait(code, start):
    """The lines that can run after line `start` and before a wait."""
    seen, waiting = set(), [start + 1]
    while waiting:
        at = waiting.pop()
        if at in seen or at == len(code) or "WARPGROUP.DEPBAR" in code[at]:
            continue
        seen.add(at)
        if branch := re.search(r"BRA.*\((\S+)\)", code[at]):
            waiting.append(code.index(branch[1] + ":"))
        if not code[at].startswith(("BRA", "EXIT")):
            waiting.append(at + 1)
    return [code[at] for at in seen]


def races(code):
    operands = {
        at: int(found[1]) for at, line in enumerate(code) if (found := re.match(r"HGMMA\S+ R\d+, R(\d+),", line))
    }
    return [
        line
        for at, first in operands.items()
        for line in until_a_wait(code, at)
        if written_by(line) & set(range(first, first + 4))
    ]


def test_the_check_finds_a_write_in_the_next_turn():
    write, wait, product = (
        "MOV R9, R2 ;",
        "WARPGROUP.DEPBAR.LE gsb0, 0x0 ;",
        "HGMMA.64x32x16.F32 R24, R8, gdesc[UR4], R24 ;",
    )
    assert races([".L_x_0:", write, wait, product, "@P0 BRA `(.L_x_0) ;", wait]) == [write]
    assert races([".L_x_0:", wait, write, product, "@P0 BRA `(.L_x_0) ;", wait]) == []


@pytest.mark.parametrize("quantization", ["f16", "bf16", "q4_0", "q8_0", "q4f16_1"])
def test_no_register_is_written_while_it_is_read(treadle, tmp_path, quantization):
    llama = random_llama(hidden_size=1024, intermediate_size=2048, num_attention_heads=8, num_hidden_layers=1)
    llama.write_folder(tmp_path, "bf16")
    flags = [] if quantization == "bf16" else ["--quantization", quantization]
    treadle("inspect", tmp_path, *flags, "--target", "cuda:sm_90a", "--extract", tmp_path / "code")
    kernels = [ptx for ptx in tmp_path.glob("code/**/*.ptx") if "wgmma" in ptx.read_text()]
    assert bool(kernels) == (quantization != "f16")
    for ptx in kernels:
        assert races(machine_code(ptx)) == [], ptx.name
