"""The comparison with javac's bytecode, on code whose every pair can be counted by eye."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "benchmarks" / "java_def_use_accuracy.py"
CODE = """// é😀
record Span(int lo) {
    Span { lo = Math.max(lo, 0); System.out.println(lo); }  // 2 pairs

    static int f(Object o, int[] all) {
        final int step = 2;
        int n = 0;
        for (int each : all) n += each;  // 4
        if (o instanceof String s) n = s.length();  // 2
        String s = null;
        try {
            switch (n) { case 1: case 2: case 3: n++; break; case 9: return step; }  // 6, and the constant
        } finally {
            Runnable later = () -> System.out.println(s);  // 1
        }
        return n;  // 4
    }
}
"""


def test_the_analysis_agrees_with_javac(tmp_path):
    if not shutil.which("javac") or not subprocess.getoutput("javac --version").startswith("javac 17"):
        pytest.skip("needs JDK 17")
    (tmp_path / "Span.java").write_text(CODE, encoding="utf-8")
    run = subprocess.run([sys.executable, SCRIPT, tmp_path], capture_output=True, text=True, check=True)
    assert [line.strip() for line in run.stdout.splitlines()] == [
        "1 files, 2 functions, 19 pairs agreed",
        "precision 95.00%, recall 100.00%",
        "1 extra: the compiler put a constant in the variable's place",
    ]
