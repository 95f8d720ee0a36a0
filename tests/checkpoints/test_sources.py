import hashlib
import io
import json
from pathlib import Path
from urllib.parse import unquote

import huggingface_hub
import mmdet
import pytest
import torch
import yaml
from helpers import CLASSES, MICRO, untrained_checkpoint, weights
from huggingface_hub import file_download
from huggingface_hub.utils import XetFileData
from mmdet.datasets import CocoDataset

from reppoints_plugin import Detector
from reppoints_plugin.checkpoints import sources
from reppoints_plugin.checkpoints.files import read_checkpoint
from reppoints_plugin.checkpoints.published import PUBLISHED
from reppoints_plugin.checkpoints.sources import locate
from reppoints_plugin.cli import main
from reppoints_plugin.config import loading
from reppoints_plugin.errors import UserError

NAME = "reppoints-moment_r50_fpn_1x_coco"


def sha256(content):
    return hashlib.sha256(content).hexdigest()


@pytest.fixture(scope="module")
def as_published(tmp_path_factory):
    """The micro model for 80 classes, saved as mmdet 2.0 did: no checksum, and no config."""
    path = tmp_path_factory.mktemp("published") / "model.pth"
    state = weights(untrained_checkpoint(path, {"model.bbox_head.num_classes": 80}))
    torch.save(dict(state_dict=state), file := io.BytesIO(), _use_new_zipfile_serialization=False)
    return file.getvalue()


@pytest.fixture
def route(server, as_published, monkeypatch):
    """Make NAME stand for the micro model on the local server, and give its path there."""
    route = f"/gn%2Bhead_20200330-{sha256(as_published)[:8]}.pth"
    server.files[route] = as_published
    monkeypatch.setitem(PUBLISHED, NAME, server.url + route)
    monkeypatch.setattr(loading, "shipped_configs", lambda: {NAME: MICRO})
    return route


def test_the_published_models_are_those_that_mmdet_lists():
    metafile = Path(mmdet.__file__).parent / ".mim" / "configs" / "reppoints" / "metafile.yml"
    listed = {m["Name"]: m["Weights"] for m in yaml.safe_load(metafile.read_text())["Models"]}
    assert PUBLISHED.keys() == listed.keys() <= loading.shipped_configs().keys()
    repeated = "reppoints-bbox_r50-center_fpn-gn_head-gn-grid_1x_coco"
    assert [name for name in listed if listed[name] != PUBLISHED[name]] == [repeated]
    assert len(set(PUBLISHED.values())) == len(PUBLISHED)


def test_a_named_model_downloads_once_and_predicts(server, route, shapes, tmp_path, capsys):
    image = next(path for path in shapes.rglob("*") if path.suffix in (".png", ".jpg"))
    assert main(["predict", NAME, str(image), "--out", str(tmp_path / "out")]) == 0
    assert "100%" in capsys.readouterr().err
    assert json.loads((tmp_path / "out" / "predictions.json").read_text())
    detector = Detector.load(NAME)
    assert detector.classes == CocoDataset.METAINFO["classes"]
    assert len(detector(image)) > 0
    assert server.requests == [route]


@pytest.mark.parametrize("damage", ["cut", "dropped", "altered"])
def test_a_damaged_download_is_refused_and_leaves_nothing(server, route, as_published, damage):
    server.files[route] = as_published[:-1] + bytes([as_published[-1] ^ 1]) * (damage == "altered")
    if damage == "dropped":
        server.headers["Content-Length"] = len(as_published)
    with pytest.raises(UserError, match="cut short"):
        read_checkpoint(NAME)
    assert not server.cache.exists()


@pytest.mark.parametrize("end", [b"", b"<html>Sign in</html>"])
def test_a_url_without_a_hash_is_still_checked_before_it_is_kept(server, checkpoint, end):
    server.files["/best.pth"] = end or checkpoint.read_bytes()[:-5000]
    with pytest.raises(UserError, match=f"{server.url}/best.pth: is not a PyTorch checkpoint"):
        read_checkpoint(f"{server.url}/best.pth")
    assert not server.cache.exists()


def test_a_url_may_carry_its_hash(server, checkpoint):
    content = server.files["/run-20260101.pth"] = checkpoint.read_bytes()
    url = f"{server.url}/run-20260101.pth"
    assert locate(url).read_bytes() == content  # a date is no hash
    assert locate(f"{url}#sha256={sha256(content)}").read_bytes() == content
    with pytest.raises(UserError, match="SHA-256"):
        locate(f"{url}#sha256={sha256(b'other')}")


def test_urls_that_end_alike_stay_apart_within_the_cache(server):
    routes = ["/a/best.pth", "/b/best.pth", "/..%2F..%2F..%2F..%2Fbest.pth", "/%2E%2E"]
    for number, route in enumerate(routes):
        torch.save(dict(w=torch.tensor(number)), file := io.BytesIO())
        server.files[route] = file.getvalue()
    found = [read_checkpoint(server.url + route) for route in routes]
    assert [int(each.content["state_dict"]["w"]) for each in found] == [0, 1, 2, 3]
    assert all(server.cache in each.path.resolve().parents for each in found)


def test_with_no_network_the_file_can_be_put_where_the_message_says(server, route, as_published):
    server.shutdown()
    server.server_close()
    with pytest.raises(UserError, match=server.url + route) as refusal:
        read_checkpoint(NAME)
    path = Path(str(refusal.value).partition("save it as ")[2])
    assert path.name == unquote(route[1:])
    path.parent.mkdir(parents=True)
    path.write_bytes(as_published[:-1])
    for source in (NAME, path):
        with pytest.raises(UserError, match="cut short or altered"):
            read_checkpoint(source)
    path.write_bytes(as_published)
    assert read_checkpoint(NAME).classes == read_checkpoint(path).classes
    assert len(read_checkpoint(path).classes) == 80


def test_a_download_past_the_limit_is_refused(server, route):
    server.headers["Content-Length"] = sources.MAX_BYTES + 1
    with pytest.raises(UserError, match="over the limit of 8 GiB"):
        locate(NAME)


def test_a_file_on_the_hub_downloads_once(server, checkpoint):
    content, route = checkpoint.read_bytes(), "/me/fish/resolve/main/run/best.pth"
    server.headers.update({"ETag": sha256(content), "X-Repo-Commit": "1" * 40})
    server.files[route] = content
    for _ in range(2):
        assert locate("hf://me/fish/run/best.pth").read_bytes() == content
    assert server.requests == [route]


def test_a_file_on_the_hub_loads_through_xet_which_is_the_default(server, checkpoint, monkeypatch):
    """Only the transfer is replaced. The client's cache then names the file by its Xet hash."""
    hf_xet = pytest.importorskip("hf_xet")
    content, transfers = checkpoint.read_bytes(), []
    xet = XetFileData(hf_xet.hash_files([str(checkpoint)])[0].hash, server.url)
    assert xet.file_hash != sha256(content)
    about = file_download.HfFileMetadata("1" * 40, sha256(content), server.url, len(content), xet)

    def transfer(incomplete_path, **_):
        transfers.append(incomplete_path.write_bytes(content))

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_XET", False)
    monkeypatch.setattr(file_download, "get_hf_file_metadata", lambda *_, **__: about)
    monkeypatch.setattr(file_download, "xet_get", transfer)
    for _ in range(2):
        assert Detector.load("hf://me/fish/best.pth").classes == CLASSES
    assert transfers == [len(content)]


def test_a_mistyped_name_and_a_folder_get_advice(tmp_path):
    with pytest.raises(UserError, match=f"no such checkpoint.*such as {NAME}"):
        locate(NAME.replace("fpn", "fnp"))
    with pytest.raises(UserError, match=r"is a folder.*best\.pth"):
        locate(tmp_path)
