"""The step that a CUDA graph replays, on the CPU, against the plain step."""

from dataclasses import replace

import msgspec
import pytest
import timm
import torch
from gpu_tools import tiny_model
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode

from cutline.folder.model_folder import ModelFolder
from cutline.inference import static_step
from cutline.inference.static_step import StaticSteps
from cutline.inference.torch_engine import plain_step, search_memory
from cutline.model import layers, swin
from cutline.model.backbone import padded
from cutline.model.whole import Model
from cutline.search.beam import Search, beam_search

CPU = torch.device("cpu")
FUSIONS = {
    "concatenated": {"fusion": "concatenated"},
    "sequential": {"fusion": "sequential", "norm": "before"},
    "parallel": {"fusion": "parallel"},
    "released": {"fusion": "parallel", "variant": "released", "memory_slots": 1},
}


@torch.no_grad()
def remembered(model, images, scale=1.0):
    grids = padded([scale * torch.randn(6 - image % 4, 10) for image in range(images)])
    return model.network.remember({"grid": grids, "region": torch.randn(images, 4, 10)})


def search_of(model, **options):
    return Search.of(model.config, model.vocabulary, **{"beam": 3} | options)


def assert_as_plain(steps, memory, search):
    found, expected = beam_search(*steps.begin(memory, search), search), search_memory(steps.network, memory, search)
    assert [[beam.tokens for beam in row] for row in found] == [[beam.tokens for beam in row] for row in expected]
    scores = [[beam.log_prob for row in rows for beam in row] for rows in (found, expected)]
    assert scores[0] == pytest.approx(scores[1], abs=1e-4)
    return found


@pytest.fixture
def fused(monkeypatch):
    """Call it to attend as on a GPU."""
    return lambda: [monkeypatch.setattr(module, "fuses_attention", lambda _: True) for module in (layers, swin)]


@pytest.mark.parametrize("shape", FUSIONS.values(), ids=FUSIONS)
def test_it_finds_what_the_plain_step_does(shape):
    model = tiny_model(**shape)
    steps, lengths = StaticSteps(model.network, CPU, torch.float32), set()
    for beam, top, ngram in [(1, 1, 0), (3, 1, 0), (3, 3, 1), (5, 2, 2), (5, 5, 0)]:
        for images in (7, 5, 1):  # The second batch takes over the buffers of the first.
            found = assert_as_plain(
                steps, remembered(model, images), search_of(model, beam=beam, top=top, no_repeat_ngram=ngram)
            )
            lengths |= {len(row[0].tokens) for row in found}
    assert len(steps.steps) == 6
    assert len(lengths) > 2 and model.config.architecture.max_tokens in lengths  # Some left early, some filled it.


def test_a_padding_token_is_hidden_as_in_grit():
    model = tiny_model(**FUSIONS["released"])
    # Among a dozen tokens that may each come once, the padding token is bound to come.
    search = replace(search_of(model, beam=5, top=5, no_repeat_ngram=1), padding=7, banned=(0, 1, *range(14, 258)))
    found = assert_as_plain(StaticSteps(model.network, CPU, torch.float32), remembered(model, 6), search)
    assert any(7 in beam.tokens[:-2] for row in found for beam in row)


@torch.no_grad()
def test_the_built_in_models_decoder():
    torch.manual_seed(0)
    folder = ModelFolder(None)
    model = Model.build(msgspec.structs.replace(folder.config, backbone=None), folder.vocabulary, owns_backbone=False)
    network = model.load_weights(
        {name: torch.from_numpy(array) for name, array in folder.read_weights().items()}
    ).network
    summaries = network.bridge(torch.zeros(3, len(network.bridge.weight)), noise=1)  # Of made-up images.
    steps, memory = StaticSteps(network, CPU, torch.float32), network.remember({"summary": summaries})
    for beam in (1, 3, 5):
        assert_as_plain(steps, memory, search_of(model, beam=beam, top=beam))


def test_nothing_is_left_of_an_earlier_batch():
    model = tiny_model()
    steps, search = StaticSteps(model.network, CPU, torch.float32), search_of(model)
    assert beam_search(*steps.begin(remembered(model, 8, scale=torch.nan), search), search) == [[]] * 8
    (step,) = steps.steps.values()
    assert step.past[-1].isnan().any()
    assert_as_plain(steps, remembered(model, 5), search)


def test_shapes_beyond_the_limit_get_the_plain_step(monkeypatch):
    monkeypatch.setattr(static_step, "MOST_GRAPHS", 2)
    model = tiny_model()
    steps = StaticSteps(model.network, CPU, torch.float32)
    for beam in (1, 2, 3, 4, 1):
        assert_as_plain(steps, remembered(model, 2), search_of(model, beam=beam))
    assert [step.tokens.shape[1] for step in steps.steps.values()] == [1, 2]


def recorded(run):
    """As a CUDA graph: the operations of one call, replayed without its Python, into one output."""
    graph, output = make_fx(lambda: run())(), run()
    for node in graph.graph.nodes:
        tags = getattr(node.target, "tags", ())
        assert torch.Tag.data_dependent_output not in tags and torch.Tag.dynamic_output_shape not in tags
        assert node.target is not torch.ops.aten.lift_fresh_copy.default  # A tensor made from Python's numbers.
    return lambda: output.copy_(graph())


@pytest.mark.parametrize("shape", FUSIONS.values(), ids=FUSIONS)
def test_a_recording_of_one_call_serves_every_step_and_batch(shape, fused):
    fused()
    model = tiny_model(**shape, decoder_layers=1)
    steps = StaticSteps(model.network, CPU, torch.float32)
    steps.capture = recorded
    for images in (4, 3):
        assert_as_plain(steps, remembered(model, images), search_of(model, top=3))
    assert [bool(step.replay) for step in steps.steps.values()] == [True]


class Waits(TorchDispatchMode):
    """Counts the operations at which the host would wait for a GPU."""

    count = 0

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        name = operation.overloadpacket.__name__
        if name in ("index", "index_put_"):
            by_mask = any(index is not None and index.dtype == torch.bool for index in arguments[1])
            of_number = name == "index_put_" and arguments[2].ndim == 0
            self.count += by_mask != of_number  # A number under a mask is a masked_fill; either alone waits.
        self.count += name in ("nonzero", "_local_scalar_dense", "is_nonzero")
        return operation(*arguments, **options or {})


def test_a_search_waits_for_the_device_once_a_step():
    model = tiny_model()
    search = replace(search_of(model, beam=5, padding=7), banned=(model.vocabulary.end,))
    memory = remembered(model, 3)
    for step, state in (
        plain_step(model.network, memory, torch.float32),
        StaticSteps(model.network, CPU, torch.float32).begin(memory, search),
    ):
        with Waits() as waits:
            beam_search(step, state, search)
        assert waits.count == search.max_tokens


def test_fused_attention_gives_swins_maps_and_gradients(fused):
    torch.manual_seed(0)
    options = {"embed_dim": 8, "depths": (2, 2, 2, 2), "num_heads": (1, 2, 2, 4), "window_size": 4, "img_size": 128}
    trunk, images = swin.Swin(timm.create_model("swin_tiny_patch4_window7_224", **options)), torch.randn(2, 3, 50, 70)
    for weight in trunk.double().parameters():
        weight.data.normal_(0, 0.3)

    def results():
        maps = trunk(images.double())
        return maps, torch.autograd.grad(maps[-1].square().sum(), list(trunk.parameters()))

    expected = results()
    fused()
    torch.testing.assert_close(results(), expected)


def test_fused_attention_gives_the_streams_and_the_decoders_results(fused):
    def scores():
        model = tiny_model(**FUSIONS["released"])
        found = search_memory(model.network, remembered(model, 3), search_of(model, top=3))
        return [beam.log_prob for row in found for beam in row]

    expected = scores()
    fused()
    assert scores() == pytest.approx(expected, abs=1e-4)
