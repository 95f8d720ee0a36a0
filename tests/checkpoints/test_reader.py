import argparse
import io
import os
import random
from pathlib import Path

import pytest
import torch
from helpers import weights
from safetensors.torch import save_file

from reppoints_plugin.checkpoints.files import (
    read_checkpoint,
)
from reppoints_plugin.checkpoints.reader import read_weights
from reppoints_plugin.errors import UserError


class Touch:
    """Unpickling this creates a file."""

    def __init__(self, function, path):
        self.call = function, (str(path),)

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize("function", [os.mkdir, argparse.Namespace, Path.touch])
def test_code_in_a_checkpoint_never_runs(checkpoint, tmp_path, function):
    content = dict(state_dict=weights(checkpoint), extra=Touch(function, tmp_path / "ran"))
    torch.save(content, tmp_path / "bad.pth")
    with pytest.raises(UserError, match="would run code"):
        read_checkpoint(tmp_path / "bad.pth")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:5000]), "incomplete"),
        (lambda path: path.write_bytes(b""), "incomplete"),
        (lambda path: path.write_text("<html>404</html>"), "not a PyTorch checkpoint"),
        (lambda path: path.unlink(), "no such checkpoint"),
        (lambda path: torch.save([1, 2], path), "no `state_dict`"),
        (lambda path: torch.save(dict(torch.load(path), format_version=3), path), "Upgrade"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(checkpoint, tmp_path, damage, message):
    path = tmp_path / "model.pth"
    path.write_bytes(checkpoint.read_bytes())
    damage(path)
    with pytest.raises(UserError, match=f"model.pth: .*{message}"):
        read_checkpoint(path)


def flipped(content, position, generator):
    changed = bytearray(content)
    changed[position] ^= generator.randrange(1, 256)
    return io.BytesIO(changed)


@pytest.mark.parametrize("seed", range(3))
def test_any_changed_byte_of_the_weights_is_refused(checkpoint, seed):
    content, generator = checkpoint.read_bytes(), random.Random(seed)
    tensors = [value for value in weights(checkpoint).values() if value.dim() == 4]
    for tensor in generator.sample(tensors, 10):
        stored = bytes(tensor.untyped_storage()[:32].tolist())
        position = content.index(stored) + generator.randrange(tensor.untyped_storage().nbytes())
        with pytest.raises(UserError, match="its checksum is wrong"):
            read_weights(flipped(content, position, generator), "model.pth")


@pytest.mark.parametrize("seed", range(2))
def test_no_changed_byte_anywhere_gives_other_content(seed):
    saved, generator = dict(w=torch.arange(1.0, 9), b=torch.ones(2), n=7), random.Random(seed)
    torch.save(saved, file := io.BytesIO())
    content, refused = file.getvalue(), 0
    for position in range(len(content)):
        try:
            found = read_weights(flipped(content, position, generator), "model.pth")
        except UserError:
            refused += 1
        else:  # padding, or a date
            torch.testing.assert_close(found, saved, rtol=0, atol=0)
    assert refused > len(content) / 3


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("model.onnx", b"\x08\x08\x12\x07pytorch", "is an ONNX model"),
        ("renamed.pth", b"\x08\x08\x12\x07pytorch", "is an ONNX model"),
        ("config.py", b"custom_imports = None\nmodel = {}\n", "is a config"),
        ("lfs.pth", b"version https://git-lfs.github.com/spec/v1\n", "is a Git LFS pointer"),
        ("notes.pth", b"cows\nsheep\n", "is not a PyTorch checkpoint"),
    ],
)
def test_a_file_of_another_kind_is_called_what_it_is(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=f"{name}: this {message}"):
        read_checkpoint(tmp_path / name)


def test_safetensors_are_read(checkpoint, tmp_path):
    saved = {key: value.contiguous() for key, value in weights(checkpoint).items()}
    save_file(saved, tmp_path / "model.safetensors")
    found = read_checkpoint(tmp_path / "model.safetensors").content["state_dict"]
    torch.testing.assert_close(found, saved)
