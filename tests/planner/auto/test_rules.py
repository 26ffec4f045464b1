from dataclasses import replace

import pytest
from simulated import CPU, GPU, LEAVES, MASKS, TPU, VOLUMES, profile, situation

from foldwise.config import load_config
from foldwise.config.unused import unused_keys
from foldwise.planner.auto import backbones, rules
from foldwise.planner.auto.costs import Timing
from foldwise.planner.auto.facts import Stated
from foldwise.planner.auto.plan import Choice, Trial
from foldwise.planner.derived import derive

MASK_TASK = {"task": {"kind": "segmentation"}}
VOLUME_TASK = {"task": {"images": {"items": 24}}}
ALL_FLIPS = ("HorizontalFlip", "VerticalFlip", "Transpose")


def best_config(data, machine=CPU, seconds=3600, given=None, flips=ALL_FLIPS, frozen=False):
    base = load_config(given or {})
    now = situation(data, machine, seconds, Stated.of(base), base.model, flips=flips)
    best = max((p for p in now.prospects(seconds) if p.choice.frozen == frozen), key=lambda p: p.promise)
    config = derive(base, "run", now.recipes.settings(now.backbones[best.choice.backbone], best.choice))
    assert not list(unused_keys(config))
    return config


def test_masks_get_a_unet_near_their_own_size_and_are_never_frozen():
    config = best_config(MASKS, seconds=1500, given=MASK_TASK, flips=("HorizontalFlip",))

    assert not any(frozen for _, frozen in situation(MASKS).families)
    assert (config.model.decoder.name, config.model.presence, config.predict.tta) == ("unet", True, "hflip")
    assert 64 <= config.train.image_size <= 128
    assert config.augment.has("HorizontalFlip")
    assert not config.augment.has("VerticalFlip")


def test_slides_are_cut_into_tiles():
    config = best_config(profile(15, 6000, has_masks=True), GPU, 7200, MASK_TASK)
    assert (config.train.resize, config.train.image_size) == ("tile", 512)
    assert config.shards.size > 2000


def test_small_volumes_are_learned_in_3d_and_large_ones_slice_by_slice():
    small = best_config(VOLUMES, given=VOLUME_TASK)
    large = best_config(VOLUMES.model_copy(update={"height": 512, "width": 512}), TPU, given=VOLUME_TASK)

    assert (small.model.items, small.model.pretrained) == ("3d", False)
    assert small.train.image_size <= 48
    assert (large.model.items, large.model.pretrained) == ("attention", True)
    assert large.train.batch_size % 8 == 0


def test_the_forecast_for_small_volumes_is_near_a_measured_fold():
    data = VOLUMES.model_copy(update={"rows": 1188, "test_rows": 98})
    now, choice = situation(data), Choice(backbone="resnet10-3d", frozen=False, size=32, epochs=30, views=4)
    step = 1 / 338 / now.recipes.gmacs(now.backbones[choice.backbone], now.input(choice))
    now.forecaster.timings.append(Timing(choice.family, 32 * 32, step / 3.3, step, 0.05, 0))

    # A machine that was timed at 338 of the adrenal's rows a second took 93 to 106 s for such a fold.
    assert 85 < now.seconds(choice, 1) - now.packing(choice) < 120


@pytest.mark.parametrize(("took", "factor"), [(10, 1), (65, 2)])
def test_a_quick_screening_makes_no_view_cheaper_and_a_slow_one_makes_it_dearer(took, factor):
    now, choice = situation(LEAVES), Choice(backbone="dinov2-small", frozen=True, size=512)
    before = now.cost(choice)
    now.forecaster.observe("frozen", 30, took)

    assert now.cost(choice).view == pytest.approx(factor * before.view)
    assert now.cost(choice).fold == pytest.approx((5 + took) / 35 * before.fold)


def test_the_input_has_the_images_proportions_and_is_then_never_transposed():
    config = best_config(profile(3000, 256, width=1024), TPU)
    height, width = config.train.image_size

    assert 3.7 < width / height < 4.3
    assert config.predict.tta == "flips"
    assert not config.augment.has("Transpose")


def test_without_safe_flips_nothing_is_flipped():
    config = best_config(profile(5000, 28, is_photo=False), GPU, flips=())
    assert config.predict.tta == "none"
    assert not config.augment.has(*ALL_FLIPS, "RandomResizedCrop")
    assert config.train.image_size <= 128


def test_an_amount_is_learned_from_the_whole_image():
    config = best_config(profile(2000, 400, has_classes=False), GPU)
    assert config.train.resize == "squash"
    assert not config.augment.has("RandomResizedCrop", "RandomBrightnessContrast")


def test_rare_positives_are_drawn_more_often():
    assert best_config(profile(30_000, 256, outputs=1, has_rare_positives=True), TPU).train.positive_share


@pytest.mark.parametrize("frozen", [False, True])
def test_what_the_user_states_is_kept(frozen):
    given = {
        "model": {"name": "vit_tiny_patch16_224", "args": {"drop_path_rate": 0.1}},
        "train": {"image_size": [64, 96], "batch_size": 6, "resize": "pad"},
        "predict": {"tta": "none"},
        "shards": {"size": 100},
    }
    if not frozen:
        given["train"] |= {"epochs": 3, "lr": 0.5}
        given["augment"] = {"transforms": []}
    found = best_config(LEAVES, given=given, frozen=frozen).model_dump(mode="json")

    for section, keys in given.items():
        assert {key: found[section][key] for key in keys} == keys


def test_a_stated_recipe_gets_more_folds_before_another_seed():
    stated = Stated.of(
        config := load_config({"model": "own.py:net", "train": {"epochs": 3, "image_size": 64}})
    )
    choice = Choice(backbone="net", frozen=False, size=64, epochs=3)
    trial = Trial(name="first", choice=choice, wanted=1, done=1)
    now = situation(stated=stated, model=config.model, trials=(trial,), flips=())

    prospect, _ = rules._best(now)
    assert (prospect.trial, prospect.folds) == (trial, 5)


def test_a_run_of_fewer_folds_holds_the_blend_to_them_only_until_it_is_beaten():
    def trial(name, done, **fields):
        choice = Choice(backbone="resnet18", frozen=False, size=64, epochs=done)
        return Trial(**{"name": name, "choice": choice, "wanted": done, "done": done} | fields)

    def blended(data, *trials):
        return [each.name for each in rules.members(situation(data, trials=trials))]

    assert blended(MASKS, trial("a", 1), trial("b", 3)) == ["a", "b"]
    assert blended(MASKS, trial("a", 1, beaten_by=("b",)), trial("b", 3)) == ["b"]
    assert blended(MASKS, trial("a", 1, beaten_by=("b",)), trial("b", 1)) == ["a", "b"]
    assert blended(LEAVES, trial("a", 5), trial("b", 3, wanted=5)) == ["a"]
    assert blended(LEAVES, trial("a", 5), trial("b", 1)) == ["a"]


def test_a_backbone_is_out_of_reach_unless_it_is_cached_or_the_hub_answers(monkeypatch):
    def ask(url, timeout):
        if "resnet18" not in url:
            raise ConnectionError("no route")

    monkeypatch.setattr("huggingface_hub.get_hf_file_metadata", ask)
    monkeypatch.setattr(
        "huggingface_hub.try_to_load_from_cache", lambda repo, _: "file" if "dino" in repo else None
    )
    listed = [*situation().backbones.values(), replace(backbones.PRETRAINED[3], is_stated=True)]

    assert backbones.out_of_reach(listed) == {"convnext-tiny": "ConnectionError"}
