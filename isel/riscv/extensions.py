"""The ratified RISC-V extensions: their versions, what each implies, and how an ISA string lists them."""

from __future__ import annotations

from collections.abc import Iterable

LETTERS = "iemafdqcbvh"  # In canonical order.
_CATEGORIES = "imafdqlcbkjtpvh"  # The order of the z extensions, by their second letter.
VECTOR_LENGTHS = tuple(1 << power for power in range(5, 17))

_BY_VERSION = {
    "2p2": "f d q",
    "2p1": "i a",
    "2p0": "e m c zicntr zicsr zifencei zihintpause zihpm",
    "1p0": """b v h zic64b zicbom zicbop zicboz ziccamoa ziccamoc ziccif zicclsm ziccrse
        zicond zihintntl zilsd zimop zmmul za128rs za64rs zaamo zabha zacas zalasr zalrsc zama16b zawrs zfa
        zfbfmin zfh zfhmin zfinx zdinx zca zcb zcd zce zcf zclsd zcmop zcmp zcmt zba zbb zbc zbkb zbkc zbkx
        zbs zk zkn zknd zkne zknh zkr zks zksed zksh zkt ztso zvbb zvbc zve32f zve32x zve64d zve64f zve64x
        zvfbfmin zvfbfwma zvfh zvfhmin zvkb zvkg zvkn zvknc zvkned zvkng zvknha zvknhb zvks zvksc zvksed zvksg
        zvksh zvkt zhinx zhinxmin sdext sdtrig sha shcounterenw shgatpa shlcofideleg shtvala shvsatpa
        shvstvala shvstvecd smaia smcdeleg smcntrpmf smcsrind smctr smdbltrp smepmp smmpm smnpm smrnmi
        smstateen ssaia ssccfg ssccptr sscofpmf sscounterenw sscsrind ssctr ssdbltrp ssnpm sspm ssqosid
        ssstateen ssstrict sstc sstvala sstvecd ssu64xl supm svade svadu svbare svinval svnapot svpbmt
        svvptc""",
}
VERSIONS = {name: version for version, names in _BY_VERSION.items() for name in names.split()}
VERSIONS |= {f"zvl{bits}b": "1p0" for bits in VECTOR_LENGTHS}

_IMPLIES = {
    "m": "zmmul",
    "a": "zaamo zalrsc",
    "f": "zicsr",
    "d": "f",
    "q": "d",
    "c": "zca",
    "b": "zba zbb zbs",
    "v": "zve64d zvl128b",
    "zve64d": "zve64f d",
    "zve64f": "zve64x zve32f",
    "zve64x": "zve32x zvl64b",
    "zve32f": "zve32x f",
    "zve32x": "zicsr zvl32b",
    "zvbb": "zvkb",
    "zvfbfmin": "zve32f",
    "zvfbfwma": "zvfbfmin zfbfmin",
    "zvkn": "zvkb zvkned zvknhb zvkt",
    "zvknc": "zvkn zvbc",
    "zvkng": "zvkn zvkg",
    "zvks": "zvkb zvksed zvksh zvkt",
    "zvksc": "zvks zvbc",
    "zvksg": "zvks zvkg",
    "zclsd": "zca zilsd",
    "zcmt": "zca zicsr",
    "sha": "h shcounterenw shgatpa shtvala shvsatpa shvstvala shvstvecd ssstateen",
    **dict.fromkeys(("zvkb", "zvkg", "zvkned", "zvknha", "zvksed", "zvksh"), "zve32x"),
    **dict.fromkeys(("zvbc", "zvknhb"), "zve64x"),
    **dict.fromkeys(("smctr", "ssctr"), "sscsrind"),
    "zvfh": "zvfhmin zfhmin",
    "zvfhmin": "zve32f",
    "zce": "zcb zcmp zcmt",
    "zcd": "zca d",
    "zcf": "zca f",
    "zk": "zkn zkr zkt",
    "zkn": "zbkb zbkc zbkx zkne zknd zknh",
    "zks": "zbkb zbkc zbkx zksed zksh",
    "zfh": "zfhmin",
    "zdinx": "zfinx",
    "zhinx": "zhinxmin",
    "zhinxmin": "zfinx",
    **dict.fromkeys(("zcb", "zcmp", "zcmop"), "zca"),
    **dict.fromkeys(("zfa", "zfhmin", "zfbfmin"), "f"),
    **dict.fromkeys(("zfinx", "zicntr", "zihpm", "smdbltrp", "ssdbltrp"), "zicsr"),
    **dict.fromkeys(("zabha", "zacas"), "zaamo"),
    **{f"zvl{bits}b": f"zvl{bits // 2}b" for bits in VECTOR_LENGTHS[1:]},
}
# What a pair implies. Zcf exists only on RV32.
_PAIRS_IMPLY = (("c", "d", "zcd"), ("c", "f", "zcf"), ("zce", "f", "zcf"))
ONLY_RV32 = ("zcf", "zilsd", "zclsd")
CONFLICTS = (("f", "zfinx"), ("zcd", "zcmp"), ("zcd", "zcmt"), ("zcf", "zclsd"))

_RVA20 = "i m a f d c ziccamoa ziccif zicclsm ziccrse zicntr"
_RVA22 = f"{_RVA20} b zic64b zicbom zicbop zicboz zihintpause zihpm za64rs zkt"
_RVB23 = f"{_RVA22} zicond zihintntl zimop zawrs zfa zcb zcmop"
_RVA23 = f"{_RVB23} v zfhmin zvbb zvfhmin zvkt supm"
_S20 = "zifencei ssccptr sstvala sstvecd svade svbare"
_S22 = f"{_S20} sscounterenw svinval svpbmt"
_S23 = f"{_S22} sscofpmf sstc ssu64xl svnapot"
# Each ratified profile's mandatory extensions. Its name ends in XLEN.
PROFILES = {
    "rvi20u32": "i",
    "rvi20u64": "i",
    "rva20u64": f"{_RVA20} za128rs",
    "rva20s64": f"{_RVA20} za128rs {_S20}",
    "rva22u64": f"{_RVA22} zfhmin",
    "rva22s64": f"{_RVA22} zfhmin {_S22}",
    "rvb23u64": _RVB23,
    "rvb23s64": f"{_RVB23} {_S23}",
    "rva23u64": _RVA23,
    "rva23s64": f"{_RVA23} {_S23} sha ssnpm",
}


def _implied_by(names: Iterable[str], xlen: int) -> set[str]:
    """One step of implication."""
    given = set(names)
    found = {each for name in given for each in _IMPLIES.get(name, "").split()}
    found.update(implied for *pair, implied in _PAIRS_IMPLY if given.issuperset(pair))
    return found if xlen == 32 else found.difference(ONLY_RV32)


def with_implied(names: Iterable[str], xlen: int) -> frozenset[str]:
    found = set(names)
    while more := _implied_by(found, xlen) - found:
        found |= more
    return frozenset(found)


def without_implied(names: Iterable[str], xlen: int) -> list[str]:
    """Those of the names that no other of them implies, and every single letter."""
    listed = list(names)
    implied = _implied_by(with_implied(listed, xlen), xlen)
    return [name for name in listed if name not in implied or len(name) == 1]


def in_canonical_order(names: Iterable[str]) -> list[str]:
    def place(name: str) -> tuple[int, int, str]:
        if len(name) == 1:
            return 0, LETTERS.index(name), name
        return (1, _CATEGORIES.index(name[1]), name) if name[0] == "z" else (2, 0, name)

    return sorted(names, key=place)


def versioned_isa(xlen: int, names: Iterable[str]) -> str:
    """The ISA string as an object's attributes give it."""
    return f"rv{xlen}" + "_".join(name + VERSIONS[name] for name in in_canonical_order(names))
