import logging
import sys
from unittest.mock import MagicMock

from helpers import train_command

from reppoints_plugin.cli import main
from reppoints_plugin.engine.logs import make_logger


def test_mmengines_mlflow_backend_records_one_run(shapes, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "mlflow", mlflow := MagicMock())
    options = ["visualizer.vis_backends.0.type=MLflowVisBackend"]
    assert main(train_command(shapes, tmp_path, "--epochs", 1, options=options)) == 0
    metrics = {name for call in mlflow.log_metrics.call_args_list for name in call.args[0]}
    assert {"loss", "coco/bbox_mAP"} <= metrics
    assert mlflow.log_params.call_args.args[0]["model.bbox_head.num_classes"] == 3
    assert mlflow.end_run.call_count == 1


def test_the_log_goes_on_after_a_library_closes_its_handler(tmp_path):
    logger = make_logger(tmp_path.name, tmp_path / "run.log", logging.INFO)
    del logger._instance_dict[tmp_path.name]
    logger.info("魚")
    logger.handlers[-1].close()  # as `logging.config.dictConfig` does
    logger.info("from %s", "https://me:word@host/a.pth?token=1")
    lines = (tmp_path / "run.log").read_text(encoding="utf-8").splitlines()
    assert [line.rpartition(" - ")[2] for line in lines] == ["魚", "from https://host/a.pth"]
