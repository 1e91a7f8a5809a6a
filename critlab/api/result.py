"""A session as `critlab.run` and `critlab.load` give it, at home in a notebook."""

from typing import TYPE_CHECKING, Any

from msgspec.structs import asdict

from critlab.formatting import counted
from critlab.report import figures
from critlab.report.health import top_code
from critlab.session.measures import score_measure
from critlab.session.records import Session
from critlab.session.traces import last_step

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class Result(Session, kw_only=True):
    """A session that prints briefly, and gives its tables and plots."""

    @classmethod
    def of(cls, session: Session) -> "Result":
        return cls(**asdict(session))

    def to_frame(self, table: str = "layers") -> "pd.DataFrame":
        """A table of `critlab export`: layers, findings, alerts, traces, spectrum or fan."""
        from critlab.report.tidy import to_frame

        return to_frame(self, table)

    def plot(self, name: str | None = None, *, ax: "Axes | None" = None) -> "Figure":
        """A plot of `critlab export`, such as "chi" or "loss", or else all on one sheet.

        With `ax` it is drawn there, in your own style.
        """
        figures.require()
        from critlab.report.figures.sheet import draw

        return draw(self, name, on=ax)

    def __eq__(self, other: object) -> bool:
        return asdict(self) == asdict(other) if isinstance(other, Session) else NotImplemented

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __repr__(self) -> str:
        verdict, last = self.verdict, next(reversed(self.snapshots), None)
        found = f" ({top_code(verdict)})" if verdict.findings else ""
        measure = score_measure(self)
        score = measure.value(self, last) if last else None
        facts = [
            f"{verdict.health or 'no verdict'}{found}",
            f"{measure.label} {measure.text(score)}" if score is not None else "",
            counted(len(self.layers), "layer"),
            counted(last_step(self), "step"),
        ]
        return f"<Session, {self.status}: {', '.join(filter(None, facts))}>"

    def __rich__(self) -> Any:
        from critlab.report.tables import session_report

        return session_report(self)
