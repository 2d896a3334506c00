"""The scorecard is complete, and follows from the committed results."""

import re

from asgm.study.publishing import claims, scorecard


def test_no_table_or_figure_is_missing():
    listed = {part for claim in claims.CLAIMS for part in re.split(", ", claim.where)}
    assert {f"Table {n}" for n in range(1, 9)} | {f"Fig. {n}" for n in range(1, 8)} <= listed


def test_the_rule():
    cases = [True, True], [True, False], [False, False]
    assert list(map(scorecard.verdict, cases)) == ["reproduced", "partly", "not reproduced"]


def test_the_page_is_up_to_date():
    page = scorecard.PAGE.read_text(encoding="utf-8")
    assert page == scorecard.render(), "run `python -m asgm.study.scorecard`"
