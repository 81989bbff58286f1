"""The ratios of a case's measurements."""

from dataclasses import dataclass
from typing import Any

from bench.contest import EAGER, PEERS


@dataclass(frozen=True)
class Result:
    section: str
    name: str
    moved_bytes: int
    runs: dict[str, dict[str, Any]]  # by contender: us, its quartiles, peak_bytes, graph_us

    def us(self, contender: str = "adamix") -> float:
        return self.runs[contender]["us"]

    def best(self, among: tuple[str, ...] = PEERS) -> str | None:
        return min((name for name in among if name in self.runs), key=self.us, default=None)

    def ratio(self, ours: str = "adamix", among: tuple[str, ...] = PEERS) -> float:
        """Above 1, ours is the faster."""
        return self.us(str(self.best(among))) / self.us(ours)

    def over_eager(self, ours: str = "adamix") -> float:
        return self.ratio(ours, EAGER)
