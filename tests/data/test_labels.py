import pytest

from peft_struct.data.labels import infer_labels, parse_label
from peft_struct.errors import InputError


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


def classes(values):
    return infer_labels([(f"line {number}", value) for number, value in enumerate(values, 1)], "here")


@pytest.mark.parametrize(
    ("values", "labels"),
    [
        (["TRUE", "0", "1", "false"], ("0", "TRUE")),
        (["buggy", "buggy", "clean"], ("buggy", "clean")),
        (["ham", "eggs", "Ham"], ("ham", "eggs")),
        (["10", "9", "-1"], ("-1", "9", "10")),
        (["0", "NA", "1", "None", "", "NaN"], ("0", "1")),
        (["none", "minor", "major"], ("major", "minor", "none")),
        (["sain", "sain", "sain", "d\u00e9faut", "de\u0301faut"], ("sain", "d\u00e9faut")),
        (["C", "C++", "C#"] * 2, ("C", "C#", "C++")),
        (["N", "F", "Y"], ("F", "N", "Y")),
        (["CWE-118"] * 2 + ["CWE-119", "CWE-20"] * 30, ("CWE-118", "CWE-119", "CWE-20")),
    ],
)
def test_classes_are_ordered_with_the_positive_second(values, labels):
    assert classes(values) == labels


@pytest.mark.parametrize(
    ("common", "strays"),
    [
        (["clean", "buggy"], ["clean."] * 5),
        (["clean", "buggy"], ["claen"] * 2),
        (["clean", "buggy"], ["unsure"]),
        (["0", "1"], ["maybe"] * 5),
        (["0", "1"], ["2"]),
        (["EU", "AS"], ["NA"] * 20),
    ],
)
def test_a_stray_label_is_an_error_with_its_line(common, strays):
    with pytest.raises(InputError, match=f"line 41: the label '{strays[0]}'.*--labels"):
        classes(common * 20 + strays)


@pytest.mark.parametrize("value", ["not secure", "not safe", "nonsense", "duplicate", "safe", "buggy"])
def test_no_label_is_read_by_its_meaning(value):
    with pytest.raises(InputError, match="is not one of secure, vulnerable"):
        parse_label(value, ("secure", "vulnerable"), "here")


def test_one_class_is_refused():
    with pytest.raises(InputError, match="at least two different labels"):
        classes(["a", "A"])


def test_another_spelling_keeps_its_meaning_when_the_classes_are_reversed():
    assert [parse_label(value, ("1", "0"), "here") for value in ("true", "no")] == [0, 1]
    assert [parse_label(value, ("true", "false"), "here") for value in ("1", "0")] == [0, 1]
    assert [parse_label(value, ("buggy", "clean"), "here") for value in ("0", "1")] == [0, 1]


@pytest.mark.parametrize("value", ["duplicate", "none"])
def test_a_third_class_is_not_merged_into_one_of_two(value):
    with pytest.raises(InputError, match="is not one of feature, bug"):
        parse_label(value, ("feature", "bug"), "here")
