"""A durable whole number. Each entry is the total."""

from perdure import codec
from perdure.store.value import Value


class Counter(Value):
    kind = "counter"

    @property
    def value(self) -> int:
        self.refresh()
        return self._latest or 0

    def add(self, amount: int = 1) -> int:
        """Returns the new total. `amount` may be negative."""
        self.store.check_caller()
        total: int = self._change(self._added, amount)
        return total

    def set(self, total: int) -> None:
        """Replace the total, as to match a meter's dial."""
        self.store.check_caller()
        self._change(self._replaced, total)

    def __repr__(self) -> str:
        return "<counter %r at %d>" % (self.name, self.value)

    def _added(self, amount: int) -> "tuple[int, bytes]":
        if type(amount) is not int:
            raise self._not_whole(amount)
        total = (self._latest or 0) + amount
        return total, codec.encode_int(total) if amount else b""

    def _replaced(self, total: int) -> "tuple[int, bytes]":
        if type(total) is not int:
            raise self._not_whole(total)
        return self._added(total - (self._latest or 0))

    def _not_whole(self, given: object) -> TypeError:
        # A board's floats stop counting at 16,777,216.
        hint = "; count in a smaller unit" if type(given) is float else ""
        return TypeError(
            "the counter %r takes an int, not a %s%s"
            % (self.name, type(given).__name__, hint)
        )
