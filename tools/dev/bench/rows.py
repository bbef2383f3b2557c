"""The rows of `make bench`, in the table's order."""

from dev.bench import actor_rows, durable_rows, endurance, export_rows, store_rows
from dev.bench.row import LARGER, Figures, Row

ROWS: list[Row] = [
    *store_rows.ROWS,
    *actor_rows.ROWS,
    *durable_rows.ROWS,
    *endurance.ROWS,
    *export_rows.ROWS,
]


def one_round(name: str, larger: bool) -> Figures:
    """Takes the row's name, since a `Row` cannot be pickled for a worker process."""
    (row,) = (row for row in ROWS if row.name == name)
    if not larger:
        return row.measure(row.size, True)
    return row.measure(row.size * LARGER, False) if row.scales else {}
