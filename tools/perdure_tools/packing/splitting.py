"""Joins the modules that load together in few files, which are called parts."""

import graphlib
from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

from perdure_tools.packing.library import Library, Module, packages_above
from perdure_tools.packing.offers import Offers
from perdure_tools.packing.persistence import starts_persistence
from perdure_tools.packing.program import Program, Unit
from perdure_tools.packing.scopes import all_nodes
from perdure_tools.packing.symbols import RUNTIME, in_library, module_of, name_of

# Every port has these. Code that imports any other module is not merged into another
# part, which would then fail to load on some ports.
_EVERYWHERE = {
    RUNTIME,
    *"""
array binascii builtins collections errno gc hashlib heapq io json math micropython os
re select struct sys time vfs
""".split(),
}
# Sizes are in AST nodes, of about three bytes each. An empty part takes 300 bytes.
_SMALL = 160
_SMALL_FOR_START_UP = 300
_LEAST_BULK = 1500
_BULK_SHARE = 0.4
_ACTOR = "perdure.actor.actor"
_FLASH_LOG = "perdure.flash.engine"
_JOURNAL = "perdure.persistence.stores"
_STORE = "perdure.store.store"


@dataclass(eq=False)
class Part:
    # The layer whose mip package has it, if the library is packed whole.
    layer: str
    is_start_up: bool
    units: list[Unit] = field(default_factory=list)
    # The parts that load before it.
    needs: set["Part"] = field(default_factory=set)
    number: int = 0
    # A module whose globals the app assigns to is a part of its own, under its own name.
    module: Module | None = None
    tag: str = ""

    @property
    def name(self) -> str:
        if self.module:
            return self.module.name.removeprefix("perdure.")
        return f"_{self.tag}{self.layer}{self.number}{'s' * self.is_start_up}"


class Parts:
    def __init__(
        self, library: Library, program: Program, offers: Offers, whole: bool, tag: str
    ) -> None:
        """`tag` begins the name of each part, after the underscore."""
        self._library = library
        self._uses = {unit: unit.uses() for unit in program.units}
        self._sizes = {unit: len(all_nodes(unit.statement)) for unit in program.units}
        self._units: dict[str, list[Unit]] = defaultdict(list)
        for unit in program.units:
            self._units[unit.module.name].append(unit)
        entries = self._entries(offers)
        keys = self._keys(entries, offers, whole)
        parts: dict[Hashable, Part] = {}
        self._of_unit: dict[Unit, Part] = {}
        for module in self._in_order(entries):
            layer = library.layer_of(module) * whole
            patched = frozenset(
                m for m in library.closure(module) if library[m].patched
            )
            for unit in self._units[module]:
                own = (
                    unit.module if module in patched and not unit.is_start_up else None
                )
                key = layer, unit.is_start_up, keys[module], patched, own
                part = parts.setdefault(key, Part(layer, unit.is_start_up, module=own))
                part.units.append(unit)
                self._of_unit[unit] = part
        for part in parts.values():
            part.needs = self.holding(unit.module.name for unit in part.units) - {part}
        order = {p: [n for n in parts.values() if n in p.needs] for p in parts.values()}
        # In the order of loading.
        self.all = list(graphlib.TopologicalSorter(order).static_order())
        for part in self.all:
            part.needs.update(*[needed.needs for needed in part.needs])
        self._absorb_small_parts()
        for number, part in enumerate(self.all):
            part.number, part.tag = number, tag
        self.of_symbol = {
            n: p for unit, p in self._of_unit.items() for n in unit.defines()
        }

    def holding(self, modules: Iterable[str]) -> set[Part]:
        """The parts that stay in the heap once these modules have been imported."""
        units = (
            unit for each in self._in_order(set(modules)) for unit in self._units[each]
        )
        return {self._of_unit[unit] for unit in units if not unit.is_start_up}

    def may_be_missing(self, module: str, asker: Part) -> bool:
        """Whether it is a layer that mip installs apart, so that its import can fail."""
        layer = self._library.layer_of(module)
        is_other = module == f"perdure.{layer}" and asker.layer not in ("", layer)
        return is_other and not any(each.layer == layer for each in asker.needs)

    def _entries(self, offers: Offers) -> list[str]:
        """The modules that the app, or a function of the library, asks to be loaded."""
        entries = set()
        for module, names in offers.modules.items():
            for name in "", *names:
                entries.update(self._library.loaded_by(module, name))
        for unit, names_used in self._uses.items():
            closure = self._library.closure(unit.module.name)
            for name in names_used:
                module = module_of(name)
                if in_library(module) and (module not in closure or not name_of(name)):
                    entries.add(module)
        return sorted(entries)

    def _in_order(self, entries: Iterable[str]) -> list[str]:
        closures = (self._library.closure(entry) for entry in entries)
        return list(dict.fromkeys(each for closure in closures for each in closure))

    def _reached_from(self, entries: Iterable[str]) -> dict[str, set[str]]:
        reached = defaultdict(set)
        for entry in entries:
            for module in self._in_order([*packages_above(entry), entry]):
                reached[module].add(entry)
        return reached

    def _keys(
        self, entries: list[str], offers: Offers, whole: bool
    ) -> dict[str, Hashable]:
        """Modules with the same key load together, and share a part."""
        reached = self._reached_from(entries)
        keys: dict[str, Hashable] = {m: frozenset(by) for m, by in reached.items()}
        certain = set(self._in_order(offers.certain))
        # An app that opens the store may never boot, as in a wake without the radio.
        may_not_boot = _STORE in reached and _ACTOR not in certain and not whole
        may_not_persist = not starts_persistence(self._library)
        for layer in sorted({self._library.layer_of(each) for each in entries} - {""}):
            lazy = [
                m
                for m in reached
                if self._library.layer_of(m) == layer and m not in certain
            ]
            if layer == self._library.layer_of(_FLASH_LOG):
                # The store needs the log, so what needs the store cannot share its part.
                apart = {m for m in reached if m.startswith("perdure.store.")}
                apart |= {_ACTOR} if may_not_boot else set()
                apart |= {_JOURNAL} if may_not_persist else set()
                lazy = [m for m in lazy if apart.isdisjoint(self._library.closure(m))]
            if bulk := self._bulk_of(lazy):
                # What only its top module needs of the layers below joins it too.
                top = bulk[-1]
                keys |= dict.fromkeys(bulk, keys[top] if top in entries else layer)
        return keys | dict.fromkeys(certain)

    def _bulk_of(self, modules: list[str]) -> list[str]:
        """The most that the library itself loads at once of a layer's `modules`.

        If that is much of the layer, the rest is of little use without it, so it can be
        one part although some of it could be loaded alone.
        """
        units = {m: [u for u in self._units[m] if not u.is_start_up] for m in modules}
        sizes = {m: sum(self._sizes[unit] for unit in units[m]) for m in modules}
        used = {
            module_of(n)
            for u, names in self._uses.items()
            for n in names
            if module_of(n) != u.module.name
        }
        size, bulk = 0, list[str]()
        for top in filter(used.__contains__, modules):
            found = [each for each in self._library.closure(top) if each in sizes]
            size, bulk = max((size, bulk), (sum(sizes[each] for each in found), found))
        everything = (
            unit for each in self._in_order(bulk) for unit in self._units[each]
        )
        is_much = size > max(_LEAST_BULK, _BULK_SHARE * sum(sizes.values()))
        return bulk if is_much and not self._rare_imports(everything) else []

    def _rare_imports(self, units: Iterable[Unit]) -> frozenset[str]:
        modules = {module_of(name) for unit in units for name in self._uses[unit]}
        return frozenset(each for each in modules - _EVERYWHERE if not in_library(each))

    def _absorb_small_parts(self) -> None:
        """Merge each small part into the last part that it needs.

        Small start-up parts are merged with those of the same layer instead.
        """
        small_for_start_up: dict[str, Part] = {}
        for part in list(self.all):
            limit = _SMALL_FOR_START_UP if part.is_start_up else _SMALL
            size = sum(self._sizes[unit] for unit in part.units)
            if size >= limit or part.module or self._rare_imports(part.units):
                continue
            if not part.is_start_up:
                hosts = [
                    each for each in part.needs if each.needs | {each} == part.needs
                ]
            elif all(
                unit.is_function() or len(self._uses[unit]) == 1 for unit in part.units
            ):
                # Apart, so that the last to load, when the heap is fullest, is small.
                layer = self._library.layer_of(part.units[0].module.name)
                hosts = [small_for_start_up.setdefault(layer, part)]
            else:
                continue
            for host in hosts:
                if host is not part and host.layer == part.layer and not host.module:
                    self._absorb(host, part)

    def _absorb(self, host: Part, part: Part) -> None:
        host.units += part.units
        host.needs &= part.needs
        self._of_unit |= dict.fromkeys(part.units, host)
        self.all.remove(part)
        for each in self.all:
            each.needs.discard(part)
