import pytest

from cutline.cli.options import read_settings
from cutline.errors import UsageError
from cutline.folder.config import Architecture
from cutline.folder.model_folder import ModelFolder
from cutline.model.catalog import check_name
from cutline.training.recipe import RECIPES, read_recipe


@pytest.mark.parametrize("path", sorted(RECIPES.glob("*.toml")), ids=lambda path: path.stem)
def test_shipped_recipes_read_by_name_and_by_path(path):
    assert read_recipe(path.stem, {}) == read_recipe(path, {})


def test_the_papers_recipe_has_the_papers_settings():
    recipe = read_recipe("clip-captioner", {})
    first, second = recipe.stages.values()
    assert recipe.architecture == Architecture() and recipe.text.lowercase
    assert (first.optimizer, first.schedule, first.batch_size) == ("lamb", "transformer", 1080)
    assert (second.objective, second.optimizer, second.learning_rate, second.beam) == ("self_critical", "adam", 5e-6, 5)


def test_the_builtin_recipe_describes_the_builtin_model():
    recipe, config = read_recipe("builtin", {}), ModelFolder(None).config
    assert (recipe.architecture, recipe.beam) == (config.architecture, config.beam)
    assert (check_name(recipe.backbone.name)[0].timm_name, recipe.backbone.fit) == (
        config.backbone.name,
        config.backbone.preprocessing.fit,
    )


def test_a_setting_names_one_stage_or_all():
    recipe = read_recipe("clip-captioner", {"epochs": 2, "stages.self_critical.epochs": 0, "architecture.width": 192})
    assert [stage.epochs for stage in recipe.stages.values()] == [2, 0] and recipe.architecture.width == 192


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("fine-tune", {"epoch": 1}, "did you mean epochs"),
        ("fine-tune", {"stages.nope.epochs": 1}, "no key"),
        ("fine-tune", {"epochs": "many"}, "Expected `float`"),
        ("fine-tune", {"learning_rate": float("nan")}, "learning_rate"),
        ("fine-tune", {"architecture.width": 96}, "fixed by the starting model"),
        ("clip-captioner", {"architecture.width": 100}, "multiple of the 6 heads"),
        ("nope", {}, "one of builtin, clip-captioner"),
    ],
)
def test_wrong_settings_are_refused(name, settings, message):
    with pytest.raises(UsageError, match=message):
        read_recipe(name, settings)


def test_an_unknown_key_in_a_file_is_refused(tmp_path):
    (tmp_path / "mine.toml").write_text("[stages.one]\nlearning_rat = 1")
    with pytest.raises(UsageError, match="learning_rat"):
        read_recipe(tmp_path / "mine.toml", {})


@pytest.mark.parametrize("written", ['["grid", "summary"]', "[grid,summary]", "[grid, summary]"])
def test_a_list_survives_the_shell(written):
    assert read_settings([f"architecture.streams={written}"]) == {"architecture.streams": ["grid", "summary"]}
