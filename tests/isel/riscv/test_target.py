"""ISA strings, ABIs, and users' instruction declarations."""

import re
from dataclasses import replace

import pytest

from rvopt.isel.riscv.extensions import PROFILES, VERSIONS
from rvopt.isel.riscv.table import TABLES, all_instructions, instructions, read_custom
from rvopt.isel.riscv.target import parse_target
from rvopt.rewrite.errors import InputError
from tests.support import tools


@pytest.mark.parametrize(
    ("written", "march", "abi"),
    [
        ("rv32im", "rv32im", "ilp32"),
        ("RV64IMC_Zba_ZBB", "rv64imc_zba_zbb", "lp64"),
        ("rv32gcv", "rv32imafdcv_zifencei", "ilp32d"),
        ("rv32imf", "rv32imf", "ilp32f"),
        ("rv32ec", "rv32ec", "ilp32e"),
        ("rv64i2p1_m2p0_c2_zba1p0", "rv64imc_zba", "lp64"),
        ("rv32imzicsr_zbs_zba", "rv32im_zicsr_zba_zbs", "ilp32"),
        ("rv32i_zve32x1p0_zvl256b1p0_zic64b", "rv32i_zic64b_zve32x_zvl256b", "ilp32"),
        ("RVI20U32_M_C", "rv32imc", "ilp32"),
        ("rv32if_zce", "rv32if_zce", "ilp32f"),
        ("rv64i_m_sstc", "rv64im_sstc", "lp64"),
    ],
)
def test_isa_strings(written, march, abi):
    target = parse_target(written)
    assert (target.march, target.abi) == (march, abi)
    assert parse_target(march) == target


def test_extensions_bring_their_instructions():
    def names(march):
        return set(instructions(parse_target(march)))

    assert names("rv32i_zmmul") - names("rv32i") == {"mul", "mulh", "mulhsu", "mulhu"}
    assert names("rv64ib") == names("rv64i_zba_zbb_zbs")
    assert {"andn", "rori", "rev8", "pack"} <= names("rv32i_zkn")
    assert "clz" not in names("rv32i_zbkb")
    assert [parse_target(each).vlen for each in ("rv64gc", "rv32i_zve32x", "rv64gcv", "rv64gcv_zvl512b")] == [
        0,
        32,
        128,
        512,
    ]


# clang adds these names where it has all that they stand for.
UMBRELLAS = {"a", "b", "c", "zk", "zkn", "zks", "zce"}


def test_profiles_and_implied_extensions_are_those_of_clang():
    for march in (
        *PROFILES,
        *(f"rv32i_{name}" for name in VERSIONS if name not in "ie" and name[:3] != "zvl"),
    ):
        said = tools.run("clang", "--target=riscv64", f"-march={march}", "--print-enabled-extensions")
        theirs = {
            re.sub(r"\d+p\d+$", "", name) for name in said.split("ISA String: ")[1][4:].strip().split("_")
        }
        ours = parse_target(march).extensions
        assert ours <= theirs <= ours | UMBRELLAS, march


def test_versions_are_those_of_clang():
    listing = tools.run("clang", "--target=riscv64", "--print-supported-extensions").split("Experimental")[0]
    theirs = {
        name: f"{major}p{minor}" for name, major, minor in re.findall(r"^ +(\w+) +(\d)\.(\d)", listing, re.M)
    }
    shared = theirs.keys() & VERSIONS.keys()
    assert len(shared) > 50
    assert {name: VERSIONS[name] for name in shared} == {name: theirs[name] for name in shared}


@pytest.mark.parametrize(
    ("march", "abi", "message"),
    [
        ("", None, "must start with rv32"),
        ("x86-64", None, "must start with rv32"),
        ("rv32", None, "must start with rv32"),
        ("rv128i", None, "only RV32 and RV64"),
        ("rv32imy", None, "unknown extension 'y'"),
        ("rv32im_zfoo", None, "unknown extension 'zfoo'"),
        ("rv32im_xmine", None, "--isa"),
        ("rv32im_", None, "separates nothing"),
        ("rv32im zba", None, "cannot read"),
        ("rv32ie", None, "only its first letter"),
        ("rv32i_zvl128b", None, "needs v"),
        ("rv64gcv0p7", None, "unsupported version number 0.7 for extension 'v'"),
        ("rv32i_zba0p93", None, "unsupported version number 0.93"),
        ("rv32g2p0", None, "g has no version"),
        ("rv32gm", None, "'m' twice"),
        ("rv32gc_zcmp", None, "zcd .which c and d imply. and zcmp are incompatible"),
        ("rv32if_zdinx", None, "f and zfinx are incompatible"),
        ("rv64if_zcf", None, "only on RV32"),
        ("rva22u64v", None, "one of the profiles"),
        ("rv32im", "lp64", "does not fit rv32im: use ilp32 or ilp32e"),
        ("rv64im", "lp64d", "does not fit"),
        ("rv32e", "ilp32", "use ilp32e"),
        ("rv32gc", "ilp32e", "does not fit"),
        ("rv32i", "eabi", "unknown ABI"),
    ],
)
def test_bad_targets(march, abi, message):
    with pytest.raises(InputError, match=message):
        parse_target(march, abi)


GOOD = {
    "name": '"mine"',
    "format": '"R"',
    "opcode": "0x0b",
    "funct3": "0",
    "funct7": "0",
    "semantics": '"rs1 + rs2"',
}


def declaration(**changes):
    pairs = (GOOD | changes).items()
    return "[[instruction]]\n" + "".join(f"{key} = {value}\n" for key, value in pairs if value is not None)


def read(tmp_path, text, march="rv32im"):
    path = tmp_path / "mine.toml"
    path.write_bytes(text.encode())
    return read_custom(path, parse_target(march))


@pytest.mark.parametrize("march", ["rv32i", "rv64i"])
@pytest.mark.parametrize("table", ["zba", "zbb", "zbs", "zbkb", "zicond", "m"])
def test_a_user_can_declare_any_built_in_computation(tmp_path, table, march):
    text = (TABLES / f"{table}.toml").read_text().replace('name = "', 'name = "my.')
    declared = read(tmp_path, text, march)
    assert declared
    for each in declared:
        original = all_instructions(each.xlen)[each.name.removeprefix("my.")]
        assert each == replace(original, name=each.name, extensions=(), custom=True)


def test_windows_text_is_ordinary(tmp_path):
    assert read(tmp_path, "\ufeff" + declaration(format='"r"').replace("\n", "\r\n")) == read(
        tmp_path, declaration()
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (declaration(opcode="0x33"), "'mine': its encoding collides with the enabled instruction 'add'"),
        (declaration(opcode="0x33", funct7="1"), "collides with the enabled instruction 'mul'"),
        (declaration(opcode="0x13", funct7="9"), "collides with the enabled instruction 'addi'"),
        (declaration(opcode="0x0f"), "collides with the enabled instruction 'fence'"),
        (declaration() + declaration(name='"next"'), "'next': its encoding collides .* 'mine'"),
        (declaration() + declaration(funct3="1"), "declared twice"),
        (declaration(name='"ADD"'), "name of a standard instruction"),
        (declaration(name='"two words"'), "a name is a letter"),
        (declaration(name=None), "instruction number 1: the key 'name' is missing"),
        (declaration(funct3="8"), "'mine': funct3 = 8 is out of range: it must be from 0 to 7"),
        (declaration(funct7="-1"), "funct7 = -1 is out of range"),
        (declaration(opcode="0x08"), "not that of a 32-bit instruction"),
        (declaration(opcode="0x1f"), "not that of a 32-bit instruction"),
        (declaration(latency="0"), "latency = 0 is out of range"),
        (declaration(latency="true"), "latency must be an integer"),
        (declaration(xlen="16"), "must be 32 or 64"),
        (declaration(xlen="64", funct3="9"), "out of range"),
        (declaration(colour="1"), "'mine': unknown key 'colour'"),
        (declaration(format='"I"'), "unknown key 'funct7': format I takes"),
        (declaration(format='"store"'), "unknown format 'store'"),
        (declaration(format='"shift"', funct7="1", immediate_bits="6"), "funct7 must be even"),
        (declaration(semantics='"rs1 + imm"'), "reads imm, which format R lacks"),
        (declaration(semantics='"rd + rs1 * rs2"'), "reads rd, which format R lacks"),
        (declaration(semantics='"rs1 + 1"'), "never reads rs2"),
        (declaration(semantics='"rs1 >> rs2"'), "'mine': semantics: .*lshr"),
        (declaration(semantics='"rs1 + + rs2"'), "'mine': semantics: "),
        (declaration(semantics='"rs1 + rs2 + k"'), "'mine': semantics: .*k"),
        (declaration(semantics=None), "'semantics' is missing"),
        (declaration().replace("[[instruction]]", "[[instructions]]"), "unknown key 'instructions'"),
        (declaration(funct3=""), "not valid TOML.*line 5"),
        ("instruction = 3", "declares no instruction"),
        ("", "declares no instruction"),
        ("x = " + "[" * 100_000, "nested too deeply"),
    ],
    ids=lambda value: value[-24:],
)
def test_bad_declarations(tmp_path, text, message):
    with pytest.raises(InputError, match=f"mine.toml: .*{message}"):
        read(tmp_path, text)


@pytest.mark.parametrize(
    ("changes", "march"),
    [
        ({"opcode": "0x33", "funct3": "7", "funct7": "5"}, "rv32i_zbb"),
        ({"opcode": "0x33", "funct3": "1", "funct7": "5"}, "rv32i_zbc"),
        ({"opcode": "0x2f", "funct3": "2"}, "rv32ia"),
        ({"opcode": "0x53"}, "rv32if"),
        ({"opcode": "0x57"}, "rv32i_zve32x"),
    ],
)
def test_an_encoding_collides_only_with_what_is_enabled(tmp_path, changes, march):
    assert len(read(tmp_path, declaration(**changes), "rv32i")) == 1
    with pytest.raises(InputError, match="collides"):
        read(tmp_path, declaration(**changes), march)
