"""The TOML file behind `--prices`."""

import re
from collections.abc import Mapping
from functools import cache
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from gpucollect._io.toml import toml_document

Price = Annotated[float, Meta(ge=0, le=1e12)]


class Prices(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    currency: str = ""
    kwh: Price | None = None
    card_hour: Mapping[str, Price] = {}
    """By a vendor, a model, or some words of a model."""

    def key_for(self, vendor: str, model: str | None) -> str | None:
        """The entry with the most words of the model, or else the vendor's."""
        of_vendor = [key for key in self.card_hour if key.strip().casefold() == vendor]
        words = {key: _words(key, vendor) for key in self.card_hour}
        fits = [key for key, own in words.items() if own and own <= _words(model or "", vendor)]
        most = max((len(words[key]) for key in fits), default=0)
        best = [key for key in fits if len(words[key]) == most] or of_vendor
        if len({self.card_hour[key] for key in best}) > 1:
            both = f"both {best[0]!r} and {best[1]!r} fit {model or vendor}"
            raise ValueError(f"--prices: {both}; add a price under its whole name")
        return next(iter(best), None)


def _words(name: str, vendor: str) -> set[str]:
    """Some sources put the vendor in the model's name, even with no space, and some do not."""
    return set(re.findall(r"[^\W_]+", name.casefold().replace(vendor, " ")))


def load_prices(path: str) -> Prices:
    """A file that cannot be read or has a mistake in it is a `ValueError` that names it."""
    with toml_document(path) as document:
        spelt = {key.lower().replace("-", "_"): value for key, value in document.items()}
        if isinstance(table := spelt.get("card_hour"), dict):
            _check_entries(table)
        try:
            prices = msgspec.convert(spelt, Prices, strict=False)
        except msgspec.ValidationError as error:
            shape = "it takes currency, kwh, and a table [card_hour] of names and prices"
            raise ValueError(f"{error}; {shape}") from None
        if not prices.card_hour and prices.kwh is None:
            raise ValueError("it has no price; give kwh, or a table [card_hour]")
    return prices


def _check_entries(table: Mapping[str, object]) -> None:
    """msgspec's own message would not say which entry of the table is at fault."""
    for name, price in table.items():
        if name.lower() in ("kwh", "currency"):
            raise ValueError(f"{name.lower()} must stand above [card_hour]")
        try:
            msgspec.convert(price, Price, strict=False)
        except msgspec.ValidationError:
            raise ValueError(f"{name} is {price!r}; a price is a number >= 0, like 3.50") from None


class PriceList:
    """Looks up the price of a card-hour, and notes which cards and entries have not met."""

    def __init__(self, prices: Prices | None) -> None:
        self._prices, self._used = prices, set[str | None]()
        self.unpriced: set[str] = set()
        self.per_hour = cache(self._look_up)

    @property
    def unused(self) -> list[str]:
        return (
            [key for key in self._prices.card_hour if key not in self._used] if self._prices else []
        )

    def _look_up(self, vendor: str, model: str | None) -> float | None:
        if self._prices is None:
            return None
        if (key := self._prices.key_for(vendor, model)) is not None:
            # A vendor's price is for cards to come, and is no slip while others override it.
            self._used.update((key, self._prices.key_for(vendor, None)))
            return self._prices.card_hour[key]
        self.unpriced.add(model or vendor)
        return None
