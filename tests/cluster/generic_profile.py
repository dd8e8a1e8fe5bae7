"""Reads profiles/generic/config.yaml as a user who keeps the lines of one scheduler does."""

import re

import yaml

from tests.project import REPOSITORY


def commands_for(scheduler):
    """Return the commands `submit`, `status` and `cancel` from the paragraph of that scheduler."""
    paragraphs = (REPOSITORY / "profiles" / "generic" / "config.yaml").read_text().split("\n\n")
    [paragraph] = (text for text in paragraphs if f"status.py {scheduler}\n" in text)
    settings = yaml.safe_load("\n".join(re.findall(r"^(?:# )?(cluster-generic-.*)", paragraph, re.MULTILINE)))
    return {name: settings[f"cluster-generic-{name}-cmd"] for name in ("submit", "status", "cancel")}
