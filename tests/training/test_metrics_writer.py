import errno
import resource
import time
from contextlib import closing

import pytest
from tensorboard.backend.event_processing import event_accumulator, plugin_event_accumulator
from tensorboard.util.tensor_util import make_ndarray

from auxnav.training.metrics_writer import MetricsWriter
from tests.helpers.commands import read_json_lines


def write_losses(directory, last_step, losses_by_step):
    with closing(MetricsWriter(directory, last_step)) as writer:
        for step, loss in losses_by_step.items():
            writer.write_metrics(step, step / 10, {"loss/value": loss})


def read_scalars(directory):
    events = event_accumulator.EventAccumulator(str(directory)).Reload().Scalars("loss/value")
    return [(event.step, event.value) for event in events]


def test_metrics_writer_purges_records_after_resumed_step(tmp_path):
    write_losses(tmp_path, 0, {10: 1, 20: 2, 30: 3, 40: 4})
    write_losses(tmp_path, 20, {30: 5})
    expected = [(10, 1), (20, 2), (30, 5)]
    records = read_json_lines(tmp_path / "metrics.jsonl")
    assert [(record["step"], record["loss/value"]) for record in records] == expected
    assert read_scalars(tmp_path) == expected
    events = (
        plugin_event_accumulator.EventAccumulator(str(tmp_path), {"tensors": 0})
        .Reload()
        .Tensors("loss/value")
    )
    assert [(event.step, make_ndarray(event.tensor_proto)) for event in events] == expected


def test_metrics_writer_flushes_each_record(tmp_path):
    with closing(MetricsWriter(tmp_path, 0)) as writer:
        writer.write_metrics(10, 1.0, {"loss/value": 0.5})
        assert read_scalars(tmp_path) == [(10, 0.5)]


def test_metrics_writer_raises_event_file_error_without_thread_traceback(tmp_path, monkeypatch):
    """The size limit admits the short lines of `metrics.jsonl`, and rejects appending to the event file."""
    thread_exceptions = []
    monkeypatch.setattr("threading.excepthook", thread_exceptions.append)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with closing(MetricsWriter(tmp_path, 0)) as writer:
        writer.write_metrics(1, 1, {"a": 1})
        (event_path,) = tmp_path.glob("events.*")
        resource.setrlimit(resource.RLIMIT_FSIZE, (event_path.stat().st_size, limits[1]))
        try:
            with pytest.raises(OSError) as error_info:
                writer.write_metrics(2, 1, {"a": 1})
                time.sleep(0.1)  # The event thread may record its error only after `flush` has returned.
                writer.write_metrics(3, 1, {"a": 1})
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert error_info.value.errno == errno.EFBIG
    assert error_info.value.filename == str(tmp_path)
    assert thread_exceptions == []
