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
        return TypeError(
            "the counter %r takes an int, not a %s; count in a smaller unit"
            % (self.name, type(given).__name__)
        )
