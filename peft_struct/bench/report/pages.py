"""The report as files: Markdown with its plots beside it, an HTML page that needs nothing else, and LaTeX."""

from base64 import b64encode
from pathlib import Path
from typing import Any

import jinja2

from peft_struct.bench.report import sections
from peft_struct.bench.report.escaping import latex_text, markdown_block, markdown_text, shorten, visible
from peft_struct.bench.report.summary import Summary
from peft_struct.storage import replacing

SAMPLE_CHARACTERS = 2000


def write_report(folder: str | Path, *, samples: bool = False) -> Path:
    """Write report.md, .html and .tex from the results in a run folder, and return the page's path.

    Test rows are quoted only if they are public, or with `samples`.
    """
    from peft_struct.bench.report.plots import plots  # matplotlib is slow to import

    summary = Summary(folder, samples)
    drawn = plots(summary)
    content = {
        "title": sections.title(summary),
        "findings": sections.findings(summary),
        "plots": drawn,
        "context": sections.context(summary),
        "samples": sections.samples(summary),
        "record": sections.record(summary),
    }
    return write_pages(summary.folder, content)


def write_pages(folder: Path, content: dict[str, Any]) -> Path:
    """Fill in the three templates, and return the page's path. LaTeX gets the `findings` alone."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=jinja2.select_autoescape(["html.jinja"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        base64=lambda data: b64encode(data).decode(),
        shorten=lambda text: shorten(text, SAMPLE_CHARACTERS),
        latex_text=latex_text,
        markdown_block=markdown_block,
        markdown_text=markdown_text,
        visible=visible,
    )
    outputs = {plot.file_name: plot.svg for plot in content["plots"]}
    for name in ("report.md", "report.html", "report.tex"):
        outputs[name] = environment.get_template(f"{name}.jinja").render(content).encode()
    for name, data in outputs.items():
        with replacing(folder / name) as partial:
            partial.write_bytes(data)
    return folder / "report.html"
