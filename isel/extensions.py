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
    "1p0": """b v h zic64b zicbom zicbop zicboz ziccamoa ziccamoc ziccif zicclsm ziccrse zicfilp zicfiss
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
    **dict.fromkeys(("zcb", "zcmp", "zcmt", "zcmop", "zclsd"), "zca"),
    **dict.fromkeys(("zfa", "zfhmin", "zfbfmin"), "f"),
    **dict.fromkeys(("zfinx", "zicntr", "zihpm"), "zicsr"),
    **dict.fromkeys(("zabha", "zacas"), "zaamo"),
    **{f"zvl{bits}b": f"zvl{bits // 2}b" for bits in VECTOR_LENGTHS[1:]},
}


def with_implied(names: Iterable[str]) -> frozenset[str]:
    found: set[str] = set()
    pending = list(names)
    while pending:
        name = pending.pop()
        if name not in found:
            found.add(name)
            pending += _IMPLIES.get(name, "").split()
    return frozenset(found)


def without_implied(names: Iterable[str]) -> list[str]:
    """Those of the names that no other of them implies."""
    listed = list(names)
    implied = with_implied(each for name in listed for each in _IMPLIES.get(name, "").split())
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
