"""What the user has said about the files."""

from collections.abc import Sequence
from dataclasses import dataclass

WHITESPACE = "whitespace"  # As a separator: any run of spaces and tabs.
CHOICES = {"decimal": (".", ","), "thousands": (",", ".", " ", "'"), "totals": ("first", "last", "none")}


@dataclass(frozen=True)
class Options:
    """The parameters of `gpukm.read`, and three more for the command line. None means "find it out"."""

    columns: Sequence[str] | None = None
    exclude: Sequence[str] = ()
    use_ids: bool = False
    skip_bad_rows: bool = False
    totals: str | None = None
    separator: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    header: bool | None = None
    skip: int | None = None
    encoding: str = "utf-8"
    keep: Sequence[str] = ()  # Columns to hand on as they are.
    by_position: bool = False  # `columns` come from a model or an earlier file, not from the user.
    in_terminal: bool = False

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            if (value := getattr(self, name)) not in (None, *choices):
                raise ValueError(f"{name} must be one of {choices}, not {value!r}.")
        if self.separator not in (None, WHITESPACE) and len(self.separator or "") != 1:
            raise ValueError(f"separator must be one character or {WHITESPACE!r}, not {self.separator!r}.")
        if self.columns is not None and not self.columns:
            raise ValueError("columns names no column.")
        if self.decimal and self.decimal == self.thousands:
            raise ValueError(f"{self.decimal!r} cannot both mark decimals and separate thousands.")

    def spell(self, name: str, value: str | bool | None = None) -> str:
        """Write an option as this user would type it, for the advice in a message."""
        if not self.in_terminal:
            return f"`{name}`" if value is None else f"{name}={value!r}"
        flag = ("--no-" if value is False else "--") + name.replace("_", "-")
        return f'{flag} "{value}"' if isinstance(value, str) else flag
