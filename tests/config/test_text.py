import pytest
from mmengine.config import Config

from reppoints_plugin.config.text import config_text


@pytest.mark.parametrize(
    "name", ["{{$HOME:x}}", "{{{fileDirname}}}", "{{_base_.a}}", "\\{{ $HOME:x }}", "it's\n猫"]
)
def test_a_class_name_stays_text(tmp_path, name):
    settings = dict(metainfo=dict(classes=(name, "b")), root=name, keys={"a.b": dict(c=name)})
    (tmp_path / "config.py").write_text(config_text(settings), encoding="utf-8")
    assert Config.fromfile(tmp_path / "config.py").to_dict() == settings
