"""A row for each layer, where the layers are few enough: name, bars and numbers."""

from collections.abc import Callable, Sequence

from critlab.formatting import number
from critlab.session.records import Values
from critlab.tui.drawing.canvas import Canvas, length
from critlab.tui.drawing.inks import HEALTH_INKS, HEALTH_SIGNS
from critlab.tui.view import View

_ROOMY = 28  # columns


class LayerRows:
    """Writes the names at once. Numbers are then taken off the right of `rest`."""

    def __init__(self, canvas: Canvas, view: View) -> None:
        layers = view.session.layers
        pitch = 2 if 2 * len(layers) < canvas.height else 1
        self.height = min(canvas.height, pitch * (len(layers) + 1) + pitch - 1)
        self.ys = [pitch * (index + 1) for index in range(len(layers))]
        width = min(max(length([(layer.name, "")]) for layer in layers), canvas.width // 3)
        flagged = view.flagged()
        for index, y in enumerate(self.ys):
            ink = "bold accent" if index == view.layer else "muted"
            if severity := flagged.get(index):
                ink = f"bold {HEALTH_INKS[severity]}"
                canvas.put(width, y, HEALTH_SIGNS[severity], ink)
            ink += " reverse" if index == view.layer else ""
            canvas.put(0, y, view.layer_name(index, width), ink)
            canvas.part(0, y, height=1).link(f"select({index})")
        self.rest = canvas.part(width + 1, 0)

    @staticmethod
    def fit(canvas: Canvas, view: View) -> bool:
        return not view.comparing and view.depth < canvas.height

    def numbers(
        self,
        title: str,
        values: Values,
        inks: Sequence[str] | str,
        show: Callable[[float | None], str] = number,
    ) -> None:
        texts = [show(value) for value in values]
        inks = [inks] * len(texts) if isinstance(inks, str) else inks
        self.rest.right(0, [(title, "muted")])
        for y, text, ink in zip(self.ys, texts, inks, strict=True):
            self.rest.right(y, [(text, ink)])
        gap = 2 if self.rest.width > _ROOMY else 1
        taken = max(5, len(title), *map(len, texts)) + gap
        self.rest = self.rest.part(width=self.rest.width - taken)
