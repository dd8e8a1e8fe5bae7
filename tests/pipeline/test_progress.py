from datakiln.core import progress


def test_progress_gives_share_rate_and_time_left_now_and_then(monkeypatch):
    lines = []
    times = iter([0, 1, 4, 5, 20, 40])
    monkeypatch.setattr(progress, "monotonic", lambda: next(times))
    monkeypatch.setattr(progress.logger, "info", lambda text, *values: lines.append(text % values))
    meter = progress.Progress("converting", 10_000_000_000)
    for amount in (100_000_000, 100_000_000, 100_000_000, 4_700_000_000, 5_000_000_000):
        meter.advance(amount)
    assert lines == [
        "converting 2% of 10.0 GB, 50.0 MB/s, 3 min left",
        "converting 50% of 10.0 GB, 250.0 MB/s, 20 s left",
    ]
