"""The report's sentences on the paired tests of the best study against the others."""

from collections.abc import Mapping

from tracking.analysis.significance import ALPHA, PairedTest, PairingUnit
from tracking.output.formatting import format_count, format_p_equation, format_value, is_percentage


def describe_paired_tests(tests: Mapping[str, PairedTest], metric: str, has_repeats: bool) -> tuple[str, str]:
    """Return the finding on the first study of `tests`, which is the runner-up, and its evidence."""
    (runner_up, test), *others = tests.items()
    if test.p_value >= ALPHA:
        finding = f"Its difference from the runner-up is not significant at α = {ALPHA}."
    elif test.advantage < 0:
        finding = f"On test data, the runner-up is significantly better at α = {ALPHA}."
    else:
        finding = f"It is significantly better than the runner-up at α = {ALPHA}."
    size = abs(test.advantage)
    amount = f"{100 * size:.2f} points" if is_percentage(metric) else format_value(size)
    relation = f"is {amount} {'better' if test.advantage > 0 else 'worse'} than" if size else "ties with"
    pairs = f"{test.pair_count:,} {test.unit}"
    if test.unit is PairingUnit.REPEATS:
        pairs = f"the test scores of {pairs}"
    if test.test_set not in (None, "test"):
        pairs += f" ({test.test_set})"
    test_name = "paired t-test, corrected for overlapping splits"
    if test.unit is PairingUnit.TEST_SAMPLES:
        pairs, test_name = pairs + " of repeat 0" * has_repeats, "McNemar's exact test"
    evidence = f"On {pairs} it {relation} {runner_up} ({format_p_equation(test.p_value)}, {test_name})."
    if others:
        worse_count = sum(other.p_value < ALPHA and other.advantage > 0 for _, other in others)
        total = format_count(len(others), "other study", "other studies")
        evidence += f" It is significantly better than {worse_count} of {total}."
    return finding, evidence
