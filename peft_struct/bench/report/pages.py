"""The report as files: Markdown with its plots beside it, and one HTML page that needs nothing else."""

from base64 import b64encode
from pathlib import Path

import jinja2

from peft_struct.bench.report import sections
from peft_struct.bench.report.escaping import markdown_block, markdown_text, shorten, visible
from peft_struct.bench.report.summary import Summary
from peft_struct.running.storage import replacing

SAMPLE_CHARACTERS = 2000


def write_report(folder: str | Path, *, samples: bool = False) -> Path:
    """Write report.md and report.html from the results in a benchmark folder, and return the page's path.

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
        markdown_block=markdown_block,
        markdown_text=markdown_text,
        visible=visible,
    )
    outputs = {plot.file_name: plot.svg for plot in drawn}
    for name in ("report.md", "report.html"):
        outputs[name] = environment.get_template(f"{name}.jinja").render(content).encode()
    for name, data in outputs.items():
        with replacing(summary.folder / name) as partial:
            partial.write_bytes(data)
    return summary.folder / "report.html"
