"""Predictions as text. Each format has a header, and turns one prediction into whole lines."""

import json
from collections.abc import Sequence

from cycnn.text import printable
from cycnn.vision import Prediction


class Table:
    """Aligned columns. The file comes last, as its width is not known while streaming."""

    def __init__(self, labels: Sequence[str], top: int | None) -> None:
        self.top = top or 1
        width = min(max(len(printable(label)) for label in ("label", *labels)), 32)
        self.cells = {label: printable(label).ljust(width) for label in labels}
        self.header = f"{'label':{width}}  probability  file\n"

    def lines(self, prediction: Prediction) -> str:
        file = printable(str(prediction.file))
        ranked = prediction.top(self.top)
        return "".join([f"{self.cells[label]}  {p:11.4f}  {file}\n" for label, p in ranked])


class Csv:
    """One row for each picture and class, with no cell that a spreadsheet would evaluate."""

    header = "file,label,probability\n"

    def __init__(self, labels: Sequence[str], top: int | None) -> None:
        self.top = top or 1
        self.cells = {label: _cell(label, guard="'") for label in labels}

    def lines(self, prediction: Prediction) -> str:
        file = _cell(str(prediction.file), guard="./")  # still the same file's path
        ranked = prediction.top(self.top)
        return "".join([f"{file},{self.cells[label]},{p:.6f}\n" for label, p in ranked])


class JsonLines:
    """One object for each picture. Its escapes keep every name exact, and harmless."""

    header = ""

    def __init__(self, labels: Sequence[str], top: int | None) -> None:
        self.top = top
        self.strings = {label: json.dumps(label) for label in labels}

    def lines(self, prediction: Prediction) -> str:
        fields = self._fields(prediction.label, prediction.probability)
        if self.top:
            ranked = ", ".join(f"{{{self._fields(*pair)}}}" for pair in prediction.top(self.top))
            fields += f', "top": [{ranked}]'
        return f'{{"file": {json.dumps(prediction.file)}, {fields}}}\n'

    def _fields(self, label: str, probability: float) -> str:
        return f'"label": {self.strings[label]}, "probability": {probability:.6f}'


FORMATS: dict[str, type[Table | Csv | JsonLines]] = {"table": Table, "csv": Csv, "jsonl": JsonLines}


def _cell(text: str, guard: str) -> str:
    text = printable(text)
    if text.lstrip().startswith(("=", "+", "-", "@")):
        text = guard + text
    if "," in text or '"' in text or ";" in text:
        return '"' + text.replace('"', '""') + '"'
    return text
