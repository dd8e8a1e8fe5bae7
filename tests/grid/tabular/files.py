"""Saving a table for a test, and comparing the cube that it gives."""

import numpy as np
import pandas as pd


def save(sea, content, name="t.csv"):
    """Write a data frame, text or bytes into the working folder, and return the file's name."""
    if isinstance(content, pd.DataFrame):
        content = content.to_csv(index=False)
    (sea.project.folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def assert_close(found, expected):
    """Under `sources`, values are rounded to float32 before they are normalized."""
    np.testing.assert_allclose(found, expected, rtol=2e-7, atol=2e-6, strict=True)
