import pytest

from peft_struct.errors import InputError
from peft_struct.tasks.labels import infer_labels, parse_label


@pytest.mark.parametrize(
    ("no", "yes"),
    [(0, 1), (False, True), ("FALSE", " True "), ("no", "Yes"), ("0.0", "1,0"), ("Not_Clone", "CLONE")],
)
def test_two_classes_however_spelled(no, yes):
    assert [parse_label(value, ("not clone", "clone"), "here") for value in (no, yes)] == [0, 1]


def test_a_numeric_name_is_not_an_index():
    assert parse_label("1", ("1", "2"), "here") == 0
    assert parse_label("2", ("a", "b", "c"), "here") == 2
    with pytest.raises(InputError, match="line 4: the label '0' is not one of 1, 2"):
        parse_label("0", ("1", "2"), "line 4")


@pytest.mark.parametrize("value", ["2", "0.7", "maybe", "", "-1"])
def test_other_values_are_refused(value):
    with pytest.raises(InputError, match="is not one of secure, vulnerable"):
        parse_label(value, ("secure", "vulnerable"), "here")


@pytest.mark.parametrize(
    ("values", "labels"),
    [
        (["TRUE", "0", "1", "false"], ("0", "TRUE")),
        (["buggy", "buggy", "clean"], ("clean", "buggy")),
        (["flaky", "flaky", "not flaky"], ("not flaky", "flaky")),
        (["ham", "eggs", "Ham"], ("ham", "eggs")),
        (["10", "9", "-1"], ("-1", "9", "10")),
        (["NA", "null", "EU"], ("EU", "NA", "null")),
    ],
)
def test_classes_are_ordered_with_the_positive_second(values, labels):
    assert infer_labels(values, "here") == labels


def test_one_class_is_refused():
    with pytest.raises(InputError, match="at least two different labels"):
        infer_labels(["a", "A"], "here")


def test_another_spelling_keeps_its_meaning_when_the_classes_are_reversed():
    assert [parse_label(value, ("1", "0"), "here") for value in ("true", "no")] == [0, 1]
    assert [parse_label(value, ("true", "false"), "here") for value in ("1", "0")] == [0, 1]
    assert [parse_label(value, ("buggy", "clean"), "here") for value in ("0", "1", "safe")] == [0, 1, 1]


@pytest.mark.parametrize("value", ["duplicate", "none"])
def test_a_third_class_is_not_merged_into_one_of_two(value):
    with pytest.raises(InputError, match="is not one of feature, bug"):
        parse_label(value, ("feature", "bug"), "here")
