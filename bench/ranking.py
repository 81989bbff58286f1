"""The ratios of a case's measurements."""

from dataclasses import dataclass
from typing import Any

from bench.contest import COMPILED, PEERS


@dataclass(frozen=True)
class Result:
    section: str
    op: str
    name: str
    moved_bytes: int
    runs: dict[str, dict[str, Any]]  # by contender: us, its quartiles, peak_bytes, graph_us

    def us(self, contender: str = "adamix") -> float:
        return self.runs[contender]["us"]

    def best(self, among: tuple[str, ...] = PEERS) -> str | None:
        return min((name for name in among if name in self.runs), key=self.us, default=None)

    def ratio(self, ours: str = "adamix") -> float:
        """Above 1, ours is the faster. Compiled, it meets the compiled peer; else, the best."""
        compiled = ours == "adamix compiled" and self.best(COMPILED)
        return self.us(compiled or str(self.best())) / self.us(ours)
