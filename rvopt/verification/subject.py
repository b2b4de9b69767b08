"""What is to be proved of one function."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from isel.target import Target
from rewrite.function import Function
from rvopt.verification.image import Image

BULK = ("memcpy", "memmove", "memset")


@dataclass(frozen=True)
class Subject:
    source: Function
    constants: Mapping[str, bytes]  # The source's.
    image: Image
    target: Target
    # The code is another compiler's: it may rely on all that the source promises, such as alignment.
    is_foreign: bool = False
    # The source says that some accesses do not overlap, in ways that its terms do not show.
    restricts_aliasing: bool = False
