"""Fetch the projects on which variable misuse is trained and scored. No project is in two splits.

    python benchmarks/misuse_projects.py OUT

OUT/java and OUT/python each get the folders train, valid and test, and OUT/clean a further project in each
language. Tests and generated code are left out. Java comes through apt from Debian 12, whose source
packages must be enabled (deb-src), and Python through pip. Nothing that is fetched is run.
"""

import argparse
import io
import subprocess
import sys
import tarfile
import zipfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

JDK = "openjdk-17-source"
PROJECTS = {
    "java/train": [JDK],
    "java/valid": ["libjfreechart-java=1.0.19-3", "jsoup=1.15.3-1", "maven=3.8.7-1"],
    "java/test": ["jgit=4.11.9-2", "libpdfbox2-java=2.0.27-2", "ant=1.10.13-1"],
    "clean/java": ["libjoda-time-java=2.10.14-1"],
    "python/train": [
        "sympy==1.14.0",
        "scipy==1.17.1",
        "pandas==3.1.2",
        "matplotlib==3.11.2",
        "django==5.2.20",
        "sqlalchemy==2.1.10",
        "twisted==26.10.0",
    ],
    "python/valid": ["networkx==3.6.1", "celery==5.7.0", "docutils==0.23.2"],
    "python/test": ["scikit-learn==1.9.1", "sphinx==9.0.4", "tornado==6.6.2"],
    "clean/python": ["nltk==3.10.4"],
}
LEFT_OUT = {"test", "tests", "tst", "externals", "jdk.charsets", "jdk.localedata", "jdk.incubator.vector"}
Files = Iterator[tuple[str, bytes]]


def zipped(archive: Path | io.BytesIO) -> Files:
    with zipfile.ZipFile(archive) as opened:
        yield from ((name, opened.read(name)) for name in opened.namelist())


def tarred(archive: bytes) -> Files:
    with tarfile.open(fileobj=io.BytesIO(archive)) as opened:
        for member in opened:
            if member.isfile() and (stream := opened.extractfile(member)):
                yield member.name, stream.read()


def fetch(project: str, scratch: Path) -> Files:
    def run(*command: str) -> bytes:
        return subprocess.run(command, cwd=scratch, check=True, stdout=subprocess.PIPE).stdout

    if "==" in project:
        run(sys.executable, "-m", "pip", "download", "--no-deps", "--only-binary", ":all:", project)
        return zipped(next(scratch.glob("*.whl")))
    if project != JDK:
        run("apt-get", "source", "--download-only", project)
        return tarred(next(scratch.glob("*.orig.tar.xz")).read_bytes())
    run("apt-get", "download", project)
    files = tarred(run("dpkg-deb", "--fsys-tarfile", next(scratch.glob("*.deb")).name))
    return zipped(io.BytesIO(next(data for name, data in files if name.endswith("src.zip"))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    out = parser.parse_args().out
    for place, projects in PROJECTS.items():
        for project in projects:
            folder, count = out / place / project.partition("=")[0], 0
            with TemporaryDirectory() as scratch:
                for name, data in fetch(project, Path(scratch)):
                    path = PurePosixPath(name)
                    is_inside = not path.is_absolute() and ".." not in path.parts
                    is_code = path.suffix == (".java" if "java" in place else ".py")
                    if is_inside and is_code and LEFT_OUT.isdisjoint(path.parts):
                        (folder / path).parent.mkdir(parents=True, exist_ok=True)
                        (folder / path).write_bytes(data)
                        count += 1
            print(f"{folder}: {count:,} files")


if __name__ == "__main__":
    main()
