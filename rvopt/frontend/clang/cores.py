"""-mcpu and -mtune, for the cores of which rvopt has a model."""

from __future__ import annotations

from rvopt.frontend.clang.driver import expand_response_files

# clang does not know these, so rvopt says what they are.
_OWN = {"ibex": "rv32imc_zicsr_zifencei", "cv32e40p": "rv32imc_zicsr_zifencei"}
_CLANGS = {"rocket": "rocket", "rocket-rv32": "rocket", "rocket-rv64": "rocket"}


def chosen_core(words: list[str]) -> tuple[list[str], str | None]:
    """The words for clang, and the model. As in clang, -march overrules -mcpu's ISA, and -mtune its model."""

    def core(word: str) -> str:
        option, _, name = word.partition("=")
        return name.lower() if option in ("-mcpu", "-mtune") else ""

    given = expand_response_files(words)
    cpu, tune = (
        next((core(each) for each in given[::-1] if each.startswith(option)), "")
        for option in ("-mcpu=", "-mtune=")
    )
    if any(core(word) in _OWN for word in given):
        words = [word for word in given if core(word) not in _OWN]
    if cpu in _OWN and not any(word.startswith("-march=") for word in given):
        words = [f"-march={_OWN[cpu]}", *words]
    name = tune or cpu
    return words, name if name in _OWN else _CLANGS.get(name)
