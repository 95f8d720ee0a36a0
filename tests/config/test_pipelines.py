"""Whichever of a named list and a loader's copy a user changes, the change is what runs."""

import pytest
from mmengine.config import Config

from reppoints_plugin.config.loading import load_config, shipped_configs
from reppoints_plugin.config.pipelines import wire_pipelines
from reppoints_plugin.errors import UserError

TINY = "reppoints_plugin::finetune/reppoints-v1-tiny_r18.py"
INSERT = "train_pipeline = _base_.train_pipeline\ntrain_pipeline.insert(2, dict(type='Color'))\n"
WIRE = "train_dataloader = dict(dataset=dict(pipeline=train_pipeline))\n"
BY_POSITION = "_base_.train_dataloader.dataset.pipeline[-2]['prob'] = 0.25\n"
PLAIN = ["LoadImageFromFile", "LoadAnnotations", "Resize", "RandomFlip", "PackDetInputs"]


@pytest.fixture
def chain(tmp_path):
    """Write configs that each inherit from the one before, and give the last."""

    def write(*texts, base=TINY):
        for number, text in enumerate(texts):
            path = tmp_path / f"config{number}.py"
            path.write_text(f"_base_ = {str(base)!r}\n{text}")
            base = path
        return base

    return write


def steps(config, role="train"):
    return config[f"{role}_dataloader"].dataset.pipeline


def types(pipeline):
    return [step["type"] for step in pipeline]


@pytest.mark.parametrize("name", shipped_configs())
def test_an_inserted_transform_reaches_the_loader_of_every_shipped_base(chain, name):
    pipeline = steps(load_config(chain(INSERT, base=shipped_configs()[name])))
    assert pipeline.pop(2) == dict(type="Color")
    assert pipeline == steps(load_config(name))


@pytest.mark.parametrize(
    ("texts", "inserted"),
    [([INSERT + WIRE], 1), ([INSERT, ""], 1), ([INSERT + WIRE, INSERT], 2), ([INSERT, INSERT], 2)],
)
def test_a_list_takes_effect_wired_or_not_at_any_depth(chain, texts, inserted):
    expected = PLAIN[:2] + ["Color"] * inserted + PLAIN[2:]
    assert types(steps(load_config(chain(*texts)))) == expected


@pytest.mark.parametrize("texts", [[BY_POSITION], [INSERT + WIRE, BY_POSITION]])
def test_an_edit_of_the_loader_takes_effect_and_is_named(chain, texts):
    config = load_config(chain(*texts))
    assert steps(config)[-2].prob == 0.25
    assert config.train_pipeline == steps(config)


@pytest.mark.parametrize("key", ["train_pipeline", "train_dataloader.dataset.pipeline"])
def test_options_on_either_copy_take_effect(chain, key):
    config = load_config(chain(INSERT), {f"{key}.4.prob": 0.1})
    assert steps(config)[2:5:2] == [dict(type="Color"), dict(type="RandomFlip", prob=0.1)]


def test_changing_both_copies_differently_is_refused(chain):
    with pytest.raises(UserError, match="train_pipeline and the pipeline in train_dataloader"):
        load_config(chain(INSERT + BY_POSITION))
    options = {"train_pipeline.3.prob": 0.1, "train_dataloader.dataset.pipeline.3.prob": 0.2}
    with pytest.raises(UserError, match="both set, but they differ"):
        load_config("reppoints-v1-tiny_r18", options)


@pytest.mark.parametrize("key", ["test_pipeline", "val_dataloader.dataset.pipeline"])
def test_scoring_follows_validation(key):
    config = load_config("reppoints-v1-tiny_r18", {f"{key}.1.scale": (224, 224)})
    assert steps(config, "val")[1].scale == steps(config, "test")[1].scale == (224, 224)


def test_an_edit_of_the_test_loader_leaves_validation_alone():
    config = load_config("reppoints-v1-tiny_r18", {"test_dataloader.dataset.pipeline.1.scale": 224})
    assert (steps(config, "val")[1].scale, steps(config, "test")[1].scale) == ((416, 416), 224)


def test_a_list_reaches_a_wrapped_dataset(chain):
    wrap = (
        "train_dataloader = dict(dataset=dict(_delete_=True, type='RepeatDataset', times=2,"
        " dataset=_base_.train_dataloader.dataset))"
    )
    config = load_config(chain(INSERT + wrap))
    assert "Color" in types(config.train_dataloader.dataset.dataset.pipeline)


def test_a_config_that_mmengine_read_and_python_edited_is_wired(chain):
    config = Config.fromfile(chain(""))
    config.train_pipeline.insert(2, dict(type="Color"))
    assert "Color" in types(steps(load_config(config)))
    assert types(steps(config)) == PLAIN
    wire_pipelines(config)
    assert "Color" in types(steps(config))
