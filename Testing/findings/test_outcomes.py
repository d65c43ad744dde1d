import pytest

from doseconfidence.findings.outcomes import figures, outcome_of, percent_text, probability_text, value_text


@pytest.mark.parametrize(
    ("value", "limit", "text"),
    [
        (3e-08, 10, "0.00"),
        (-3e-08, None, "0.00"),
        (78.24, 74, "78.2"),
        (9.996, 10, "9.996"),
        (54.04, 54, "54.04"),
        (54.0004, 54, "54.0004"),
        (54, 54, "54.0"),
        (None, 54, "–"),
    ],
)
def test_a_value_is_never_rounded_onto_its_limit(value, limit, text):
    assert value_text(value, limit) == text


def test_a_probability_agrees_with_its_outcome_and_claims_no_certainty():
    shown = [(probability_text(each), outcome_of("met", each)) for each in (3e-08, 0.0999, 0.1, 0.999606, None)]
    assert shown == [("<1%", "met"), ("9%", "met"), ("10%", "at risk"), (">99%", "at risk"), ("–", "met")]


def test_no_amount_has_an_exponent():
    assert list(map(percent_text, (3e-7, 0.095, 0.9991, 1))) == ["0.00003%", "9.5%", "over 99%", "100%"]
    assert figures(1234.5) == "1200"
