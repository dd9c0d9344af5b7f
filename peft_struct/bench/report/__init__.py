"""The report of a benchmark folder, in the terminal, in Markdown and as one HTML page."""

from peft_struct.bench.report.pages import write_report
from peft_struct.bench.report.terminal import print_report

__all__ = ["print_report", "write_report"]
