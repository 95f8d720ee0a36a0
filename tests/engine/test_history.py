import torch

from reppoints_plugin.engine.history import Losses, summary


def test_the_summary_has_the_latest_scores_and_the_latest_of_the_best():
    aps = {1: 0.4, 2: 0.4, 3: 0.2}
    history = [{"epoch": epoch, "coco/bbox_mAP": ap} for epoch, ap in aps.items()]
    unscored = {"epoch": 4, "coco/AP/mAP": 1.0}  # a class may have any name
    expected = {**history[-1], "best/epoch": 2, "best/coco/bbox_mAP": 0.4}
    assert summary([*history, unscored]) == expected


def test_a_loss_is_kept_though_the_next_step_overwrites_its_tensor():
    losses, output = Losses(), torch.zeros(())
    for value in (1.0, torch.inf, 3.0):
        losses.add({"loss": output.fill_(value), "accuracy": output})
    assert [step["loss"] for step in losses.read()] == [1, torch.inf, 3]
    assert losses.means() == {"train/loss": 2}
