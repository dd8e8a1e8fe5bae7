from typing import Literal

import pytest

from datakiln.core.errors import DataError, collected_warnings
from datakiln.core.findings import Findings
from datakiln.core.settings import Allowed, Settings
from datakiln.pipeline.config.validation import _validate


def test_one_refusal_names_all_findings_and_the_line_that_allows_them():
    findings = Findings(["mixed_units"])
    with collected_warnings() as warnings:
        findings.add("K and degC.", allow="mixed_units")
        findings.add("2003 is in two splits.", allow="overlapping_splits")
        with findings.collecting():
            raise DataError("no such column.")
    with pytest.raises(DataError) as refusal:
        findings.refuse()
    lines = str(refusal.value).splitlines()
    assert lines[:2] == ["2003 is in two splits.", "no such column."]
    assert lines[-1].strip() == "allow: [mixed_units, overlapping_splits]"
    assert warnings == {"allowed as `mixed_units`: K and degC."}


def test_what_cannot_be_allowed_is_refused_without_such_a_line():
    findings = Findings(["mixed_units"])
    findings.refuse()
    findings.add("no such column.")
    with pytest.raises(DataError, match=r"^no such column\.$"):
        findings.refuse()


def test_allow_is_taken_as_people_type_it():
    class Example(Settings):
        allow: Allowed[Literal["mixed_units", "absent_channels"]] = ()

    assert Example(allow="Mixed_Units").allow == ("mixed_units",)
    assert Example(allow=["mixed_units", "absent_channels", "mixed_units"]).allow == ("absent_channels", "mixed_units")
    with pytest.raises(DataError, match="Did you mean `mixed_units`"):
        _validate(Example, {"allow": ["mixed_unit"]}, "sea")
