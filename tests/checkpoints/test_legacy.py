import io
import os

import pytest
import torch

from reppoints_plugin.checkpoints.reader import read_weights
from reppoints_plugin.errors import UserError


def saved(content):
    torch.save(content, file := io.BytesIO(), _use_new_zipfile_serialization=False)
    return file.getvalue()


def test_every_type_and_view_comes_back():
    whole = torch.arange(24.0).reshape(4, 6)
    types = (torch.float64, torch.int64, torch.half, torch.bfloat16, torch.uint8, torch.bool)
    content = dict(
        types=[whole.to(kind) for kind in types],
        views=(whole, whole[1:, ::2], whole.T, torch.nn.Parameter(whole[2]), torch.empty(0)),
        many=[torch.tensor(n) for n in range(300)],  # past 255, a pickle counts otherwise
    )
    torch.testing.assert_close(read_weights(io.BytesIO(saved(content)), "old.pth"), content)


def test_a_file_cut_anywhere_is_refused():
    content = saved(dict(w=torch.ones(3), b=torch.ones(2)))
    for length in range(len(content)):
        with pytest.raises(UserError, match="incomplete"):
            read_weights(io.BytesIO(content[:length]), "old.pth")


def test_code_is_refused():
    with pytest.raises(UserError, match="would run code"):
        read_weights(io.BytesIO(saved(dict(w=torch.ones(1), extra=os.getcwd))), "old.pth")
