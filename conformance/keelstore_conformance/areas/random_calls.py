"""A backend answers random calls as the reference does."""

from keelstore_conformance.lab import Lab
from keelstore_conformance.machine import compare_with_reference


def random_calls_give_the_references_results_and_errors(lab: Lab) -> None:
    compare_with_reference(lab.target)
