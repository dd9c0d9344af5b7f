"""Located bugs as a compiler would print them, and as SARIF."""

from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from peft_struct.progress import printable
from peft_struct.tasks.kinds.locating import MISUSED

if TYPE_CHECKING:
    from peft_struct.inference.predictor import Prediction

_RULE = "variable-misuse"
_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"


def findings(predictions: Iterable["Prediction"], everything: bool = False) -> Iterable["Prediction"]:
    """Those that pass the adapter's threshold; with `everything`, each function's top choice."""
    return (each for each in predictions if each.prediction == MISUSED or (everything and each.found))


def _message(found: "Prediction") -> str:
    return f"'{found.found}' may be meant to be '{found.suggestion}' (probability {found.probability:.2f})"


def finding_line(found: "Prediction") -> str:
    """`path:line:column: message`. For a table's row, the path is the row's name."""
    return printable(f"{found.path or found.name}:{found.line}:{found.column}: {_message(found)}")


def sarif(predictions: Iterable["Prediction"], everything: bool = False) -> dict[str, Any]:
    """The `findings` of a `varmisuse:locate` adapter as a SARIF 2.1.0 log, ready for `json.dumps`."""
    rule = {"id": _RULE, "shortDescription": {"text": "Another variable in scope fits this place better."}}
    driver = {"name": "peft-struct", "version": version("peft-struct"), "rules": [rule]}
    results = list(map(_result, findings(predictions, everything)))
    run = {"tool": {"driver": driver}, "columnKind": "unicodeCodePoints", "results": results}
    return {"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}


def _result(found: Any) -> dict[str, Any]:
    result = {
        "ruleId": _RULE,
        "level": "warning" if found.prediction == MISUSED else "note",
        "message": {"text": _message(found)},
        "properties": {"probability": found.probability},
    }
    if found.path is None:  # a table's row or a string, whose lines are not those of any file
        return result | {
            "locations": [{"logicalLocations": [{"name": f"{found.name}:{found.line}:{found.column}"}]}]
        }
    path = Path(found.path)
    file = {"uri": path.as_uri() if path.is_absolute() else quote(path.as_posix(), errors="surrogateescape")}
    region = {
        "startLine": found.line,
        "startColumn": found.column,
        "endColumn": found.column + len(found.found),
    }
    change = {"deletedRegion": region, "insertedContent": {"text": found.suggestion}}
    return result | {
        "locations": [{"physicalLocation": {"artifactLocation": file, "region": region}}],
        "fixes": [{"artifactChanges": [{"artifactLocation": file, "replacements": [change]}]}],
    }
