"""Arrays, lists and data frames to checked float64 columns."""

from kerndsl.data.schema import Schema, as_points, as_targets
from kerndsl.data.table import Kind, Table

__all__ = ["Kind", "Schema", "Table", "as_points", "as_targets"]
