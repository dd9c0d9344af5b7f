import pytest

from peft_struct.data.answer_lines import answer_lines
from peft_struct.tasks.answers import score_files
from tests.tasks.files import write, write_table


@pytest.mark.parametrize(
    ("task", "answers"),
    [
        ("generation", ['def f():\n\treturn "\\n"', "a  b\x1b[0m\u2028c", "␊ ␛{41} ␉"]),
        ("generation", ["0\tfirst", "1\tsecond"]),
        ("generation", ["1 apple", "2 pears"]),
        ("generation", ["id, name", "x"]),
        ("classification", ["1 star", "2 stars", "1 star"]),
        ("classification", ["bug, minor", "ok"]),
    ],
)
def test_written_answers_are_read_back_exactly(tmp_path, task, answers):
    lines = list(answer_lines(answers))
    assert all(line.isprintable() for line in lines)
    predictions = write(tmp_path / "out.txt", "\n".join(lines) + "\n")
    references = write_table(tmp_path / "gold.jsonl", [{"reference": text} for text in answers])
    key = "exact_match" if task == "generation" else "accuracy"
    assert score_files(predictions, references, task=task).scores[key] == 100


def test_ordinary_code_is_written_as_it_is():
    assert list(answer_lines(['print("a\\n");', "", "é"])) == ['print("a\\n");', "", "é"]
