import msgspec
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from cutline.errors import UsageError
from cutline.model.backbone import Backbone
from cutline.model.catalog import describe_backbone
from cutline.model.merging import _groups
from cutline.training.recipe import read_recipe

FEWER = (90, 80, 80, 60, 50, 40, 30, 20, 10)


def backbone(tokens_kept, name="test_vit3", streams=("summary",)):
    torch.manual_seed(0)
    config = describe_backbone(name, pretrained=False, fit="stretch")
    return Backbone(msgspec.structs.replace(config, tokens_kept=tokens_kept), streams)


def pictures(count):
    return torch.randint(256, (count, 160, 160, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(1))


@torch.no_grad()
def test_merging_near_twins_changes_nothing():
    """With faint positions, a picture of two colours has two kinds of token, however many stand for each."""
    pixels = torch.zeros(1, 160, 160, 3, dtype=torch.uint8)
    pixels[:, :32] = 200
    plain, merging = backbone(()), backbone(FEWER)
    for each in (plain, merging):
        each.network.pos_embed.mul_(0.02)
    torch.testing.assert_close(merging(pixels)["summary"], plain(pixels)["summary"], atol=1e-4, rtol=1e-4)
    assert not torch.allclose(merging(pictures(1))["summary"], plain(pictures(1))["summary"], atol=1e-3)


@torch.no_grad()
def test_an_image_ignores_its_batch():
    merging, pixels = backbone(FEWER), pictures(3)
    alone = torch.cat([merging(one[None])["summary"] for one in pixels])
    torch.testing.assert_close(merging(pixels)["summary"], alone, atol=1e-4, rtol=1e-4)


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.integers(0, 999), st.integers(2, 20), st.integers(1, 20), st.booleans())
def test_each_token_is_in_one_group_and_no_group_is_empty(seed, tokens, count, twins):
    generator, count = torch.Generator().manual_seed(seed), min(count, tokens)
    keys, drawn = torch.randn(2, tokens, 4, generator=generator), torch.rand(2, 1, tokens, generator=generator)
    if twins:
        keys, drawn = keys[:, :1].expand_as(keys), torch.ones_like(drawn)
    groups = _groups(keys, drawn, count)
    assert (groups.sum(dim=1) == 1).all() and (groups.sum(dim=2) >= 1).all()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((FEWER[1:],), "9 numbers"),
        ((FEWER[::-1],), "never rise"),
        (((500,) * 9,), "start at 100"),
        ((FEWER, "test_vit"), "SigLIP"),
        ((FEWER, "test_resnet"), "SigLIP"),
        ((FEWER, "test_vit3", ("grid",)), "summary stream"),
    ],
)
def test_what_cannot_be_merged_is_refused(arguments, cause):
    with pytest.raises(UsageError, match=cause):
        backbone(*arguments)


def test_gradient_checkpointing_keeps_less_and_gives_the_same_gradients():
    def backward(checkpointing):
        merging, kept = backbone(FEWER), []
        merging.trunk.set_grad_checkpointing(checkpointing)
        with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x.numel()) or x, lambda x: x):
            summary = merging(pictures(1))["summary"]
        summary.square().sum().backward()
        return sum(kept), merging.network.patch_embed.proj.weight.grad

    (few, gradient), (many, expected) = backward(True), backward(False)
    assert few < many / 4
    torch.testing.assert_close(gradient, expected)


def test_a_recipes_schedule_goes_when_its_backbone_is_replaced():
    assert read_recipe("builtin", {"backbone.name": "siglip-b16"}).backbone.tokens_kept
    assert not read_recipe("builtin", {"backbone.name": "clip-vit-b32"}).backbone.tokens_kept
    both = {"backbone.tokens_kept": FEWER, "backbone.name": "test_vit3"}
    assert read_recipe("builtin", both).backbone.tokens_kept == FEWER
