"""Scores of published outputs, against those that CodeXGLUE's own evaluators gave."""

import json

import pytest

from peft_struct.tasks.answers import score_files


@pytest.fixture
def expected(assets):
    return json.loads((assets / "data/published-outputs/expected.json").read_text())


@pytest.fixture
def scored(assets):
    folder = assets / "data/published-outputs"
    return lambda case, **options: (
        score_files(folder / case["predictions"], folder / case["references"], **options).scores
    )


@pytest.mark.parametrize("name", ["java-cs", "cs-java", "refine-small-first-half"])
def test_bleu_and_exact_match(expected, scored, name):
    case = expected["bleu_exact_match"]["cases"][name]
    scores = scored(case, metrics=["bleu", "exact_match"])
    assert (round(scores["bleu"], 2), round(scores["exact_match"], 2)) == (case["bleu"], case["exact_match"])


@pytest.mark.parametrize("name", ["evaluator-sample", "codex", "firstline"])
def test_smoothed_bleu(expected, scored, name):
    case = expected["smoothed_bleu4"]["cases"][name]
    assert scored(case, task="summarize:python")["smoothed_bleu"] == pytest.approx(case["smoothed_bleu4"])


@pytest.mark.parametrize("name", ["java-cs", "cs-java"])
def test_codebleu(expected, scored, name):
    cases = [expected["codebleu"][evaluator]["cases"][name] for evaluator in ("codexglue", "pypi_codebleu")]
    scores = scored(cases[0], task=f"translate:{name}")
    for theirs in (case["hashseed_0"] for case in cases):
        assert scores["codebleu_ngram"] == pytest.approx(100 * theirs["ngram_match"], abs=1e-9)
        assert scores["codebleu_weighted_ngram"] == pytest.approx(
            100 * theirs["weighted_ngram_match"], abs=1e-9
        )
        assert scores["codebleu"] == pytest.approx(100 * theirs["codebleu"], abs=1)


def test_defect(expected, scored):
    case = expected["defect"]
    assert scored(case, task="defect")["accuracy"] == pytest.approx(100 * case["accuracy"])


@pytest.mark.parametrize("name", ["evaluator-sample", "jaccard"])
def test_clone(expected, scored, name):
    case = expected["clone"]["cases"][name]
    scores = scored(case, task="clone")
    for key in ("precision", "recall", "f1"):
        assert scores[key] == pytest.approx(100 * case[key])
