import pytest

from reppoints_plugin.urls import without_secrets


@pytest.mark.parametrize(
    "url, public",
    [
        ("https://host/a.pth?token=SECRET&x=1", "https://host/a.pth"),
        ("https://me:SECRET@host:80/a.pth?SECRET#sha256=ab", "https://host:80/a.pth#sha256=ab"),
        ("https://SECRET@host/a@2.pth", "https://host/a@2.pth"),
        ("rtsp://me@work:SE'C?RET@camera/1", "rtsp://camera/1"),
        ("http://host/a.pth?key=SE'CRET/x@y", "http://host/a.pth"),
        ("hf://owner/name/model.safetensors", "hf://owner/name/model.safetensors"),
        ("photos/why?.jpg", "photos/why?.jpg"),
    ],
)
@pytest.mark.parametrize(
    "form", ["{0}", "{0}: not found", "Load ({0}), then {0}.", "dict(a={0!r},b={0!r}, c='?')"]
)
def test_only_the_secrets_are_taken_out(url, public, form):
    assert without_secrets(form.format(url)).replace('"', "'") == form.format(public)
