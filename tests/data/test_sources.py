import shutil
import subprocess
from pathlib import Path

import pytest

from peft_struct.analysis import language_of_file
from peft_struct.data.sources import code_files, file_kinds
from peft_struct.errors import InputError
from peft_struct.tasks import load_task
from tests.tasks.files import all_rows, write

IGNORES = {
    ".gitignore": "\ufeff*_pb2.py\r\n/top.py\r\nbuild/\r\n!build/kept.py\r\nsrc/**/generated\r\n",
    "src/.gitignore": "local.py\n!api_pb2.py\n",
}
KEPT = ["local.py", "main.py", "src/api_pb2.py", "src/deep/a.py", "src/top.py"]
IGNORED = [
    "top.py",
    "a_pb2.py",
    "build/kept.py",
    "src/b_pb2.py",
    "src/deep/local.py",
    "src/deep/generated/a.py",
]


@pytest.fixture
def repository(tmp_path):
    for name, content in {**dict.fromkeys(KEPT + IGNORED, ""), **IGNORES}.items():
        write(tmp_path / name, content)
    return tmp_path


def listed(folder):
    return [path.as_posix() for path in code_files(folder)]


def module(name, functions=3):
    return "".join(
        f'def {name}_{n}():\n    """Give number {n}."""\n    return {n}\n' for n in range(functions)
    )


def test_nested_ignore_files_are_honoured(repository):
    assert listed(repository) == KEPT


@pytest.mark.skipif(not shutil.which("git"), reason="needs git, to compare with")
@pytest.mark.parametrize("folder", [".", "src", "src/deep"])
def test_the_files_are_those_that_git_lists(repository, folder):
    subprocess.run(["git", "init", "-q"], cwd=repository, check=True)
    write(repository / ".git/info/exclude", "main.py\n")
    command = ["git", "ls-files", "--others", "--exclude-standard", "*.py"]
    assert (
        listed(repository / folder)
        == subprocess.check_output(command, cwd=repository / folder, text=True).split()
    )


def test_installed_hidden_and_linked_files_are_left_out(tmp_path):
    for name in ("a.py", "env/pyvenv.cfg", "env/b.py", "node_modules/c.js", ".tox/d.py", "notes.txt"):
        write(tmp_path / name, "")
    (tmp_path / "loop").symlink_to(tmp_path)
    assert listed(tmp_path) == ["a.py"]


def test_a_folder_is_mined_without_duplicates_and_split_by_file(tmp_path):
    folder = tmp_path / "mon dépôt"
    for name in "abcdefghij":
        write(folder / f"{name}.py", module(name) + "raise SystemExit('never run')")
    write(folder / "vendored" / "a.py", module("a").replace("Give", "Return"))
    write(folder / "latin.py", b"# caf\xe9")
    write(folder / "tool.go", "package tool")
    data = load_task(data=folder)
    files = [{row.source[4] for row in rows} for rows in (data.train, data.validation, data.test)]
    assert data.task.name == "summarize:python"
    assert [len(names) for names in files] == [8, 1, 1]
    assert len(set().union(*files)) == 10
    assert len(all_rows(data)) == 30
    assert not any("number" in row.source for row in all_rows(data))
    assert any("latin.py, line 1: not UTF-8" in note for note in data.notes)


def test_one_large_file_stays_in_training(tmp_path):
    for name, functions in (("a", 50), ("b", 1), ("c", 1)):
        write(tmp_path / f"{name}.py", module(name, functions))
    assert len(load_task("summarize", tmp_path).train) == 50


def test_too_little_to_mine_is_explained(tmp_path):
    write(tmp_path / "a.py", module("a"))
    with pytest.raises(InputError, match=r"too few python files with documented functions .* found 1"):
        load_task(data=tmp_path)
    with pytest.raises(InputError, match="no c_sharp source files"):
        load_task("summarize:C#", tmp_path)


def test_a_gitignore_with_a_comment_in_another_encoding_still_applies(tmp_path):
    (tmp_path / ".gitignore").write_bytes("# généré\nmade.py\n".encode("latin-1"))
    for name in ("made.py", "own.py"):
        (tmp_path / name).write_text("x = 1\n")
    assert [path.name for path in code_files(tmp_path)] == ["own.py"]


def documented(name):
    return f"/** Give the number of {name}. */\nfunction {name}() {{ return {name}; }}\n"


def test_a_folder_that_is_mostly_another_language_needs_a_choice(tmp_path):
    for number in range(12):
        write(tmp_path / f"m{number}.{'js' if number < 3 else 'kt'}", documented(f"f{number}"))
    with pytest.raises(InputError, match=r"9 Kotlin, 3 javascript.*--language"):
        load_task(data=tmp_path)
    assert any("passed over: 9 Kotlin" in note for note in load_task(data=tmp_path, language="js").notes)


def test_cpp_headers_are_not_taken_for_c(tmp_path):
    function = "/** Give the number {0}. */\ninline int f{0}() {{ return {0}; }}\n"
    for number in range(4):
        write(tmp_path / "cpp" / f"{number}.h", "namespace n {\n" + function.format(number) + "}\n")
        write(tmp_path / "c" / f"{number}.h", "/*\nclass of things\n*/\n\n" + function.format(number))
    for language in ("c", "cpp"):
        data = load_task(data=tmp_path / language)
        assert (data.task.source_language, len(all_rows(data))) == (language, 4)


@pytest.mark.parametrize(
    ("sources", "named", "plain", "with_class"),
    [
        ([], None, "c", "cpp"),
        (["a.c"], None, "c", "c"),
        (["a.cc"], None, "cpp", "cpp"),
        (["a.c", "a.cc"], None, "c", "cpp"),
        (["a.c"], "cpp", "cpp", "cpp"),
        (["a.cc"], "c", "c", "c"),
    ],
)
def test_a_header_follows_the_language_named_or_else_the_other_sources(
    tmp_path, sources, named, plain, with_class
):
    headers = {"plain.h": "int f(void);\n", "with_class.h": "class A {};\n"}
    for name, text in (dict.fromkeys(sources, "") | headers).items():
        write(tmp_path / name, text)
    kinds = file_kinds(tmp_path, [named])
    assert [kinds[Path(name)] for name in headers] == [plain, with_class]
    assert [language_of_file(tmp_path / name, [named]) for name in headers] == [plain, with_class]


def test_a_folder_in_utf_16_says_so(tmp_path):
    for name in "abc":
        write(tmp_path / f"{name}.py", module(name).encode("utf-16"))
    with pytest.raises(InputError, match=r"a\.py, line 1: not UTF-8 text but UTF-16"):
        load_task(data=tmp_path)


def test_python_is_read_in_the_encoding_that_it_declares(tmp_path):
    for name in "abc":
        write(
            tmp_path / f"{name}.py",
            ("# coding: latin-1\n" + module(name).replace("Give", "Gère")).encode("latin-1"),
        )
    assert {row.target.split()[0] for row in all_rows(load_task(data=tmp_path))} == {"Gère"}
