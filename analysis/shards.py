"""Stack one table of many shards into a frame."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpujobs.store.attempt import Attempt
from gpujobs.store.records import ShardHeader
from gpujobs.store.shard import TABLES, read_shards


@dataclass(frozen=True)
class Stacked:
    frames: dict[str, pd.DataFrame]  # each row also has the columns of its shard's header
    damaged: list[str]  # a sentence for each shard that could not be read


def stack(attempts: Iterable[Attempt], *tables: str) -> Stacked:
    damaged: list[str] = []
    shards = [shard for attempt in attempts for shard in read_shards(attempt, tables, damaged)]
    headers = [header for header, _ in shards]
    frames = {
        name: _frame(name, headers, [content[index] for _, content in shards])
        for index, name in enumerate(tables)
    }
    return Stacked(frames, damaged)


def _frame(
    table: str, headers: Sequence[ShardHeader], parts: Sequence[NDArray[np.void]]
) -> pd.DataFrame:
    rows = np.concatenate(parts) if parts else np.empty(0, TABLES[table])
    columns = {
        name: _decoded(rows[name]) if rows.dtype[name].kind == "O" else pd.Series(rows[name])
        for name in rows.dtype.names or ()
    }
    lengths = [len(part) for part in parts]
    for field in fields(ShardHeader):
        values = pd.Series([getattr(header, field.name) for header in headers], dtype=field.type)
        columns[field.name] = values.repeat(lengths).reset_index(drop=True)
    return pd.DataFrame(columns)


def _decoded(texts: Iterable[bytes]) -> "pd.Series[str]":
    return pd.Series([text.decode(errors="replace") for text in texts], dtype=str)
