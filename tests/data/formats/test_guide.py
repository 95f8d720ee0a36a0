"""The label format of docs/extend.md."""

import re
from pathlib import Path
from types import ModuleType

from data.exports import CLASSES, TARGETS, targets, write_images
from data.writers import read_split

from reppoints_plugin.data.formats import FORMATS


def test_the_guides_format_is_found_and_read(tmp_path, monkeypatch):
    guide = (Path(__file__).parents[3] / "docs" / "extend.md").read_text()
    module = ModuleType("box_table")
    exec(re.search(r"# box_table.py\n(.*?)```", guide, re.DOTALL)[1], vars(module))
    monkeypatch.setitem(FORMATS, "csv", module)
    rows = [(name, CLASSES[label], *box) for name, own in TARGETS.items() for label, box in own]
    write_images(tmp_path / "images")
    (tmp_path / "valid.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    found = targets(read_split(tmp_path, "val", CLASSES))
    assert {name: sorted(own) for name, own in found.items()} == {
        name: sorted(own) for name, own in TARGETS.items() if own
    }
