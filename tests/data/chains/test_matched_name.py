import pytest

from compositional.data.chains.matching import matched_name


@pytest.mark.parametrize(
    ("output", "names", "found"),
    [
        ("the United States of America", ["United States"], "the United States"),
        ("the U.S", ["the United States", "US"], "the U.S"),
        ("J.K. Rowling, who", ["J. K. Rowling"], "J.K. Rowling"),
        ("Bogotá", ["bogota"], "Bogotá"),
        ("A Coruña", ["A Coruna"], "A Coruña"),
        ("located in the Netherlands", ["the Netherlands"], "the Netherlands"),
        ("Queen Elizabeth II", ["Elizabeth II"], "Elizabeth II"),
        ("King Abdullah", ["King Abdullah"], "King Abdullah"),
        ("the city of Paris", ["Paris"], "Paris"),
        ("named after Paris", ["Paris"], ""),
        ("Mexico City", ["Mexico"], ""),
        ("South America", ["America"], ""),
        ("Parisian", ["Paris"], ""),
        ("Par", ["Paris"], ""),
        ("", ["Paris"], ""),
        ("the", ["the Hague", ""], ""),
    ],
)
def test_the_words_that_give_a_name(output, names, found):
    assert matched_name(output, names) == found


@pytest.mark.parametrize(
    ("output", "name"), [("C#", "C++"), ("C++", "C"), ("40", "-40"), ("3.5", "3"), ("माली", "मेला")]
)
def test_signs_and_vowel_marks_tell_names_apart(output, name):
    assert not matched_name(output, [name])
    assert matched_name(f"{name}, I think", [name]) == name
