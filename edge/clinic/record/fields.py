"""The kinds of value that the record takes from people."""

import unicodedata
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from eyedge.clinic.words import later
from eyedge.imaging.origin import Eye as Eye

EYES: tuple[Eye, ...] = ("right", "left")
Number = Annotated[int, Field(ge=1, lt=2**62)]

# They reorder the text around them, and so could make one patient read as another.
_OVERRIDES = set("\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069")


class Given(BaseModel):
    """What a request holds. A misspelt field is an error, never a silent default."""

    model_config = ConfigDict(extra="forbid")


def _tidied(text: Any) -> Any:
    return " ".join(unicodedata.normalize("NFC", text).split()) if isinstance(text, str) else text


def _plain(text: str) -> str:
    if any(unicodedata.category(c) in ("Cc", "Cs") or c in _OVERRIDES for c in text):
        raise ValueError(later("It holds a control character."))
    return text


_TIDY, _PLAIN = BeforeValidator(_tidied), AfterValidator(_plain)
Name = Annotated[str, Field(min_length=1, max_length=64), _TIDY, _PLAIN]
OptionalName = Annotated[str, Field(max_length=64), _TIDY, _PLAIN]
Note = Annotated[str, Field(max_length=400), _TIDY, _PLAIN]


def folded(text: str) -> str:
    """Text as it is compared: without case, width or Latin, Greek and Cyrillic accents."""
    apart = unicodedata.normalize("NFKD", text.casefold())
    return unicodedata.normalize("NFC", "".join(c for c in apart if not "\u0300" <= c <= "\u036f"))
