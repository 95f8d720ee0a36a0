import base64
import hashlib
import io
import json
import subprocess
import sys
import traceback
from pathlib import Path
from urllib.parse import unquote

import huggingface_hub
import mmdet
import pytest
import torch
import yaml
from engine.runs import micro_with
from helpers import CLASSES, MICRO, train_command, untrained_checkpoint, weights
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


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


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
    # Eight digits would often have no letter, and then they count as a date.
    route = f"/gn%2Bhead_20200330-{sha256(as_published)[:32]}.pth"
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
    with pytest.raises(UserError, match="incomplete"):
        read_checkpoint(NAME)
    assert not files_in(server.cache)


@pytest.mark.parametrize("end", [b"", b"<html>Sign in</html>"])
def test_a_url_without_a_hash_is_still_checked_before_it_is_kept(server, checkpoint, end):
    server.files["/best.pth"] = end or checkpoint.read_bytes()[:-5000]
    with pytest.raises(UserError, match=f"{server.url}/best.pth: this is not a PyTorch checkpoint"):
        read_checkpoint(f"{server.url}/best.pth")
    assert not files_in(server.cache)


def test_a_url_may_carry_its_hash(server, checkpoint):
    content = server.files["/run-20260101.pth"] = checkpoint.read_bytes()
    url = f"{server.url}/run-20260101.pth"
    assert locate(url).read_bytes() == content  # a date is no hash
    assert locate(f"{url}#sha256={sha256(content)}").read_bytes() == content
    with pytest.raises(UserError, match="SHA-256"):
        locate(f"{url}#sha256={sha256(b'other')}")


@pytest.mark.parametrize("form", ["SHA256={}", "sha256:{}", "Sha256={}"])
def test_every_spelling_of_a_hash_is_checked(server, checkpoint, form):
    content = server.files["/best.pth"] = checkpoint.read_bytes()
    with pytest.raises(UserError, match="does not start with 0000"):
        locate(f"{server.url}/best.pth#{form.format('0' * 64)}")
    assert not files_in(server.cache)
    right = form.format(sha256(content).upper())
    assert locate(f"{server.url}/best.pth#{right}").read_bytes() == content


@pytest.mark.parametrize("fragment", ["", "sha256=", "sha256=a", "sha256=WRONG", "md5=" + "0" * 32])
def test_a_hash_that_cannot_be_checked_is_refused(server, fragment):
    with pytest.raises(UserError, match="is not a SHA-256"):
        locate(f"{server.url}/best.pth#{fragment}")
    assert not server.requests


def test_only_a_whole_onnx_model_is_cached_and_that_needs_no_torch(server):
    helper = pytest.importorskip("onnx.helper")
    x, y = (helper.make_tensor_value_info(name, 1, [1]) for name in "xy")
    graph = helper.make_graph([helper.make_node("Relu", ["x"], ["y"])], "g", [x], [y])
    whole, url = helper.make_model(graph).SerializeToString(), f"{server.url}/m.onnx"
    for content in [b"<html>Please sign in</html>", *(whole[:n] for n in range(0, len(whole), 9))]:
        server.files["/m.onnx"] = content
        with pytest.raises(UserError, match="is not an ONNX model, or it is incomplete"):
            locate(url)
        assert not files_in(server.cache)
    server.files["/m.onnx"] = whole
    code = f"import sys, {sources.__name__} as s; s.locate({url!r}); exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
    assert [path.read_bytes() for path in server.cache.rglob("m.onnx")] == [whole]


def test_a_cut_file_with_no_stated_length_is_not_cached(server, as_published):
    server.files["/best.pth"], server.headers["Content-Length"] = as_published[:-9], None
    with pytest.raises(UserError, match="incomplete"):
        locate(f"{server.url}/best.pth")
    assert not files_in(server.cache)


def test_a_copy_from_an_earlier_command_is_announced_once(server, route, capsys):
    path = locate(NAME)
    assert locate(NAME) == path and "cached" not in capsys.readouterr().err
    sources._announced.clear()
    assert locate(NAME) == locate(NAME) == path
    assert capsys.readouterr().err.count(f"Using the cached {path}") == 1


def test_a_run_uses_the_secrets_of_its_urls_but_keeps_none(server, shapes, tmp_path, capsys):
    start = untrained_checkpoint(tmp_path / "start.pth")
    server.files["/a.pth?token=SECRET"] = start.read_bytes()
    url = server.url.replace("//", "//me:SECRET@") + "/a.pth?token=SECRET"
    initial = dict(_delete_=True, type="Pretrained", checkpoint=url, prefix="backbone.")
    config = micro_with(tmp_path, f"model = dict(backbone=dict(init_cfg={initial!r}))")
    out = tmp_path / "out"
    for name, flags in dict(backbone=[], weights=["--weights", url]).items():
        command = train_command(shapes, out / name, "--epochs", 1, *flags, config=config)
        assert main(command) == 0
    assert main([*command, "--resume"]) == 0
    assert server.logins == ["Basic " + base64.b64encode(b"me:SECRET").decode()]
    assert f"{server.url}/a.pth" in (out / "weights" / "resolved_config.py").read_text()
    kept = [path for path in files_in(out) if b"SECRET" in path.read_bytes()]
    assert not kept and "SECRET" not in f"{capsys.readouterr()}{files_in(server.cache)}"


@pytest.mark.parametrize("fault", ["missing", "page", "hash", "offline", "slash", "space"])
def test_no_error_shows_a_secret(server, fault):
    password = dict(slash="a/SECRET", space="a SECRET").get(fault, "SECRET")
    url = server.url.replace("//", f"//me:{password}@") + "/a.pth?token=SECRET"
    url += "#sha256=00000000" * (fault == "hash")
    if fault != "missing":
        server.files["/a.pth?token=SECRET"] = b"<html>"
    if fault == "offline":
        server.shutdown()
        server.server_close()
    with pytest.raises(UserError) as refusal:
        locate(url)
    assert "SECRET" not in "".join(traceback.format_exception(refusal.value))


def test_urls_that_end_alike_stay_apart_within_the_cache(server):
    routes = ["/a/best.pth", "/b/best.pth", "/..%2F..%2F..%2F..%2Fbest.pth", "/%2E%2E"]
    for number, route in enumerate(routes):
        torch.save(dict(w=torch.tensor(number)), file := io.BytesIO())
        server.files[route.replace("%2E", ".")] = file.getvalue()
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
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(as_published[:-1])
    for source in (NAME, path):
        with pytest.raises(UserError, match="incomplete or altered"):
            read_checkpoint(source)
    path.write_bytes(as_published)
    assert read_checkpoint(NAME).settings.classes == read_checkpoint(path).settings.classes
    assert len(read_checkpoint(path).settings.classes) == 80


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


def test_scoring_a_url_prints_and_stores_no_token(server, checkpoint, shapes, tmp_path, capsys):
    server.files["/best.pth?token=SECRET"] = checkpoint.read_bytes()
    url, folder = f"{server.url}/best.pth?token=SECRET", tmp_path / "scores"
    assert main(["test", url, "--data", str(shapes), "--work-dir", str(folder)]) == 0
    written = "".join(path.read_text() for path in folder.iterdir()) + "".join(capsys.readouterr())
    assert f"{server.url}/best.pth on test" in written and "SECRET" not in written
