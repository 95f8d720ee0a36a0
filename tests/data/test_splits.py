import random

import numpy as np
import pytest
from data.exports import scramble, write
from data.pictures import divided, names, ordinary, photo, product, write_photos

from reppoints_plugin.data.formats.base import read_json
from reppoints_plugin.data.labels import read_labels
from reppoints_plugin.data.splits import held_out_by_name
from reppoints_plugin.errors import UserError

NAMESAKES = "{}.png", "{}_crop2.png", "aug_0_{}.png", "{}_jpg.rf.1f_jpg.rf.2e.jpg"


def sides(root):
    layout = divided(root)
    return names(layout["train"]), names(layout["val"])


def families(seed, count):
    """Groups of each kind, as {name: image}, which must never be parted."""
    rng = random.Random(seed)
    for number in range(count):
        key = [seed, number]
        image, name = photo(key), f"{rng.getrandbits(40):x}"
        yield [
            {f"{name}.png": image},
            {f"{name}.png": image, f"copy of {rng.random()}.bmp": image},
            {f"{name}.png": image, f"small {rng.random()}.jpg": image.resize((48, 36))},
            {f"{name}_jpg.rf.{rng.getrandbits(128):032x}.jpg": photo([*key, n]) for n in range(3)},
            {f"clip{name}_{n * 5}.png": photo(key, shift=n) for n in range(7)},
            {f"{name}.png": image, f"{rng.random()}.jpg": image.transpose(rng.randrange(7))},
            {f"{name}.png": image, f"dark {rng.random()}.jpg": image.point(lambda v: v * 0.6)},
            {form.format(f"IMG_{number}"): photo([*key, n]) for n, form in enumerate(NAMESAKES)},
        ][number % 8]


@pytest.mark.parametrize("seed", range(4))
def test_no_group_is_on_two_sides_and_each_keeps_its_side_as_the_set_grows(tmp_path, seed):
    groups = list(families(seed, 60))
    photos, before, at_a_limit = {}, (set(), set()), False
    for added in (groups[:30], groups[30:]):
        photos |= {name: image for group in added for name, image in group.items()}
        train, val = sides(write_photos(tmp_path, photos))
        assert train | val == photos.keys() and not train & val
        assert all(
            group.keys() <= train or group.keys() <= val
            for group in groups
            if group.keys() <= photos.keys()
        )
        assert 0.1 <= len(val) / len(photos) <= 0.3
        if not at_a_limit:
            assert before[0] <= train and before[1] <= val
        before, at_a_limit = (train, val), not 0.13 < len(val) / len(photos) < 0.27


def test_ordinary_photos_form_no_groups_and_keep_their_side_under_other_names(tmp_path):
    photos = ordinary(100)
    _, val = sides(write_photos(tmp_path / "a", photos))
    assert 10 <= len(val) <= 30 and not divided(tmp_path / "a")["val"].labels.notes
    renamed = write_photos(tmp_path / "b", {f"x{name}": image for name, image in photos.items()})
    assert sides(renamed)[1] == {f"x{name}" for name in val}


def test_split_does_not_depend_on_ids_or_order(tmp_path):
    plain = sides(write_photos(tmp_path, ordinary(20)))
    write(tmp_path / "labels.json", scramble(read_json(tmp_path / "labels.json"), 0))
    assert sides(tmp_path) == plain


@pytest.mark.parametrize("seed", range(4))
def test_rare_class_trains_and_its_image_stays_when_more_come(tmp_path, seed):
    photos = ordinary(30, seed)
    rare = sorted(sides(write_photos(tmp_path, photos))[1])
    for labelled in (rare[:1], rare, [name for name in photos if name >= rare[0]]):
        train, _ = sides(write_photos(tmp_path, photos, labels=dict.fromkeys(labelled, (2,))))
        assert train & set(rare) == {rare[0]}


def test_frames_stay_together_when_their_names_give_no_order(tmp_path):
    rng = random.Random(0)
    videos = [{f"{rng.getrandbits(64):x}.png": photo(v, n) for n in range(8)} for v in range(10)]
    train, val = sides(write_photos(tmp_path, {k: v for own in videos for k, v in own.items()}))
    assert all(video.keys() <= train or video.keys() <= val for video in videos)


@pytest.mark.parametrize("seed", range(6))
def test_both_sides_have_objects_when_few_images_are_labelled(tmp_path, seed):
    photos = ordinary(8, seed)
    write_photos(tmp_path, photos, labels=dict.fromkeys(list(photos)[2:], ()))
    parts = (split.labels for split in divided(tmp_path).values())
    assert [part.class_counts().sum() for part in parts] == [1, 1]


@pytest.mark.parametrize("step", [0, 1])
def test_one_video_is_cut_once_and_says_so(tmp_path, step):
    frames = {f"f{n}.png": photo(0, shift=n * step) for n in range(20)}
    for n, image in enumerate(frames.values()):  # With step 0, only this speck moves.
        image.putpixel((n, 0), (255, 0, 255))
    assert sides(write_photos(tmp_path, frames))[1] == {f"f{n}.png" for n in range(16, 20)}
    assert "frames of one video" in str(divided(tmp_path)["val"].labels.notes[0])


def notes_of(root):
    return "\n".join(map(str, divided(root)["val"].labels.notes))


def test_products_that_differ_only_in_colour_are_not_grouped(tmp_path):
    _, val = sides(write_photos(tmp_path, {f"item_{n}.png": product(n) for n in range(20)}))
    assert 2 <= len(val) <= 6 and not notes_of(tmp_path)


@pytest.mark.parametrize(
    "forms", [["f{}", "f{}_night", "f{}_rain", "top_f{}"], ["a{}", "b{}", "c{}", "d{}"]]
)
@pytest.mark.parametrize("stills", [0, 5])
@pytest.mark.parametrize("seed", range(3))
def test_of_four_clips_one_is_held_out_whole(tmp_path, forms, stills, seed):
    clips = [
        {f"{form.format(n)}.png": photo([seed, 99, clip], n) for n in range(15)}
        for clip, form in enumerate(forms)
    ]
    photos = ordinary(stills, seed) | {
        name: image for clip in clips for name, image in clip.items()
    }
    _, val = sides(write_photos(tmp_path, photos))
    assert sorted(len(clip.keys() & val) for clip in clips) == [0, 0, 0, 15]
    assert len(val) <= 0.3 * len(photos) and "not 10% to 30%" not in notes_of(tmp_path)


@pytest.mark.parametrize("seed", range(12))
def test_a_share_outside_10_to_30_percent_is_explained(tmp_path, seed):
    rng = random.Random(seed)
    lengths = [rng.choice([1, 1, 4, 12]) for _ in range(rng.randint(2, 7))]
    photos = {
        f"{'abcdefg'[clip]}{n}.png": photo([seed, clip], n)
        for clip, length in enumerate(lengths)
        for n in range(length)
    }
    share = len(sides(write_photos(tmp_path, photos))[1]) / len(photos)
    assert (0.1 <= share <= 0.3) != (
        f"{share:.0%} of the images, not 10% to 30%, because" in notes_of(tmp_path)
    )
    # The first clip trains. If another is of the right size, the share must be right.
    if any(0.1 <= length / len(photos) <= 0.3 for length in lengths[1:]):
        assert 0.1 <= share <= 0.3


def test_copies_of_one_image_are_too_few(tmp_path):
    with pytest.raises(UserError, match="too few labelled images"):
        sides(write_photos(tmp_path, {"a.png": photo(0), "b.png": photo(0)}))


def by_name(path):
    labels = read_labels(path)
    return labels.select(held_out_by_name(labels))


def test_split_of_format_1_runs_stays_as_it_was(tmp_path):
    write_photos(tmp_path, ordinary(20))
    val = by_name(tmp_path / "labels.json")
    assert [image.name for image in val.images] == ["p006.png", "p008.png", "p010.png", "p015.png"]


@pytest.mark.parametrize("mask", [dict(iscrowd=1, attributes={}), dict(bbox=[0, 0, 0, 0])])
def test_split_of_format_1_runs_counts_no_mask_as_an_object(tmp_path, mask):
    coco = read_json(write_photos(tmp_path, ordinary(20)) / "labels.json")
    masked, boxed = coco["annotations"][:8], coco["annotations"][8:]
    for record in masked:
        record.update(mask, segmentation=dict(size=[48, 64], counts=[100, 20, 2952]))
    held_out = [
        by_name(write(tmp_path / f"{n}.json", coco | dict(annotations=a)))
        for n, a in enumerate([masked + boxed, boxed])
    ]
    assert held_out[0].images == held_out[1].images and held_out[0].image_counts().all()


@pytest.mark.parametrize("name", ["bccd", "cards", "drone", "aquarium"])
def test_real_sets_do_not_chain_into_large_groups(real_data, name):
    from reppoints_plugin.data.copies import find_links, group
    from reppoints_plugin.data.verify import facts_of

    paths = divided(real_data / name)["test"].labels.paths
    links = find_links(paths, facts_of(paths))
    assert np.bincount(group(len(paths), *links)).max() <= 0.1 * len(paths)
