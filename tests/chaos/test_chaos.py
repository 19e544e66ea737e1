import pytest

from tests.chaos import storm

pytestmark = pytest.mark.timeout(600)


def test_a_short_storm_of_every_fault_breaks_no_guarantee(tmp_path):
    report = storm.run(tmp_path, turns=120, faults=5, seed=1)
    assert report.violations == []
    assert report.faults == dict.fromkeys(storm.FAULTS, 1)
    assert report.figures["messages"] > 120
    for figure in "messages that were queued", "events that came early", "delayed posts and sends":
        assert report.figures[figure] > 0


@pytest.mark.slow
def test_the_checker_fails_without_fencing(tmp_path):
    broken = "tests.chaos.unfenced:application"
    report = storm.run(
        tmp_path, turns=60, faults=2, seed=1, kinds=["freeze"], patience=10, application=broken
    )
    assert [violation for violation in report.violations if "was written to outside a turn" in violation]


@pytest.mark.slow
def test_the_checker_fails_without_gap_repair(tmp_path):
    broken = "tests.chaos.unrepaired:application"
    report = storm.run(tmp_path, turns=60, faults=2, seed=1, kinds=["redis"], patience=4, application=broken)
    assert [violation for violation in report.violations if violation.startswith("delivery")]


@pytest.mark.slow
def test_the_checker_fails_when_the_mailbox_is_consumed_outside_the_turns_commit(tmp_path):
    broken = "tests.chaos.two_commits:application"
    report = storm.run(
        tmp_path, turns=400, faults=8, seed=1, kinds=["sigkill"], patience=15, application=broken
    )
    assert [each for each in report.violations if each.startswith("mailbox") and each.endswith("had no turn")]
