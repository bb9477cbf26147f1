"""Each method inside the backbone, against a loop over single pictures and the ViT's own layers."""

import copy

import pytest
import torch
from avalanche.training import Naive
from small_pictures import on_pictures, write_cifar
from torch.nn import functional as F

from ce4l_avalanche import training
from ce4l_avalanche.benchmarks import SiBlurry
from ce4l_avalanche.errors import InputError
from ce4l_avalanche.models.slots.routers import fit_subspace, residual, subspace_from_sums

from helpers import SCENARIOS, make, same, weights


@pytest.fixture(scope="module")
def cifar(tmp_path_factory):
    return write_cifar(tmp_path_factory.mktemp("cifar"))


def trained(cifar, plugin, tasks=2, epochs=2, **options):
    benchmark = on_pictures(cifar, **options)
    strategy = make(Naive, benchmark, epochs, plugins=[plugin])
    strategy.train(benchmark.train_stream[:tasks])
    x, _ = benchmark.samples.batch(torch.tensor([row for rows in benchmark.rows["test_all"].values() for row in rows]))
    return benchmark, strategy, x


def by_hand(vit, picture, prompts, keep=False):
    """The normed tokens of one picture [1, 3, H, W]."""
    tokens = torch.cat([vit.cls_token, vit.patch_embed((picture / 255 - 0.5) / 0.25)], 1) + vit.pos_embed
    own = tokens.shape[1]
    for number, block in enumerate(vit.blocks):
        if number in prompts:
            tokens = torch.cat([tokens, prompts[number][None] + vit.pos_embed[:, :1]], 1)
        tokens = block(tokens) if keep else block(tokens)[:, :own]
    return vit.norm(tokens)[0]


def queries(benchmark, x):
    return torch.stack([by_hand(benchmark.samples.backbone.vit, picture, {})[0] for picture in x])


def queries_of(benchmark, task):
    return queries(benchmark, benchmark.samples.batch(torch.tensor(benchmark.rows["train"][task]))[0])


def cosine(first, second):
    return first @ second / first.norm() / second.norm()


def l2p(inside, query, benchmark):
    nearest = sorted(range(30), key=lambda n: -cosine(query, inside.keys[n]))[:5]
    return {0: torch.cat([inside.prompts[n] for n in nearest])}


def dualprompt(inside, query, benchmark):
    experts = [(part["key"][n], part["prompt"][n]) for part in inside.parts for n in range(2)]
    _, prompt = max(experts, key=lambda expert: cosine(query, expert[0]))
    return {0: inside.shared[0], 1: inside.shared[1], 2: prompt[0], 3: prompt[1], 4: prompt[2]}


def coda(inside, query, benchmark):
    def of_block(b):
        parts = [(p["attention"][n, b], p["key"][n, b], p["prompt"][n, b]) for p in inside.parts for n in range(2)]
        return sum(cosine(query * attention, key) * prompt for attention, key, prompt in parts).view(20, -1)

    return {block: of_block(block) for block in range(5)}


def vista(inside, query, benchmark):
    residuals = [
        residual(fit_subspace(queries_of(benchmark, t).double(), 4), query.double()) for t in benchmark.tasks[:2]
    ]
    return dict(enumerate(inside.parts[int(torch.stack(residuals).argmin())]["prompt"][0]))


PROMPTS = {
    l2p: training.L2PPromptPlugin,
    dualprompt: training.DualPromptPlugin,
    coda: training.CODAPromptPlugin,
    vista: lambda: training.VISTAPromptPlugin(rank=4),
}


@pytest.mark.parametrize("naive", PROMPTS)
def test_a_batch_gets_what_each_picture_gets_by_hand(cifar, naive):
    benchmark, strategy, x = trained(cifar, PROMPTS[naive]())
    model, vit, x = strategy.model.eval(), benchmark.samples.backbone.vit, x[::3]
    with torch.no_grad():
        features = []
        for picture, query in zip(x, queries(benchmark, x), strict=True):
            tokens = by_hand(vit, picture, naive(model.encoder.inside, query, benchmark), keep=naive is l2p)
            features.append(tokens[-25:].mean(0) if naive is l2p else tokens[0])
        torch.testing.assert_close(model(x), model.head.last(torch.stack(features)), atol=1e-4, rtol=1e-4)
        assert not torch.allclose(torch.stack(features), queries(benchmark, x), atol=1e-3)


@pytest.mark.parametrize("naive", [dualprompt, coda, vista])
def test_only_the_newest_part_and_the_head_train(cifar, naive):
    benchmark, strategy, _ = trained(cifar, PROMPTS[naive](), tasks=1)
    parts, frozen = strategy.model.encoder.inside.parts, weights(benchmark.samples.backbone)
    first, head, start = weights(parts[0]), weights(strategy.model.head), []

    class Watch(training.Method):
        def before_training_exp(self, strategy, **kwargs):
            start.append(weights(parts[1]))

    strategy.plugins.append(Watch())
    strategy.train(benchmark.train_stream[1])
    assert same(first, weights(parts[0])) and same(frozen, weights(benchmark.samples.backbone))
    assert not same(head, weights(strategy.model.head))
    assert not any(torch.equal(start[0][name], value) for name, value in parts[1].items())
    if naive is vista:
        assert torch.equal(start[0]["prompt"], first["prompt"])
    if naive is coda:
        for name, new in start[0].items():
            torch.testing.assert_close(new[:, 3] @ new[:, 3].T, torch.eye(2), atol=1e-5, rtol=0)
            assert (new[:, 3] @ first[name][:, 3].T).abs().max() < 1e-5


@pytest.mark.parametrize("naive", [l2p, dualprompt])
def test_the_loss_pulls_the_chosen_keys(cifar, naive):
    found = []

    class Watch(training.Method):
        def before_backward(self, strategy, **kwargs):
            inside, asked = strategy.model.encoder.inside, queries(benchmark, strategy.mb_x)
            keys, top, weight = (inside.keys, 5, 0.5) if naive is l2p else (inside.parts[-1]["key"], 1, 1)
            nearest = [sorted(float(cosine(query, key.detach())) for key in keys)[-top:] for query in asked]
            expected = F.cross_entropy(strategy.mb_output, strategy.mb_y) + weight * (1 - torch.tensor(nearest)).mean()
            found.append(float((strategy.loss - expected).detach().abs()))

    benchmark = on_pictures(cifar)
    make(Naive, benchmark, plugins=[PROMPTS[naive](), Watch()]).train(benchmark.train_stream)
    assert len(found) == 3 and max(found) < 1e-5


@pytest.mark.parametrize("count", [1, 3, 40])
def test_a_subspace_from_sums_is_that_of_the_vectors(count):
    vectors, asked = torch.randn(count, 10).double() * torch.rand(10) + 3, torch.randn(7, 10).double()
    found = subspace_from_sums(count, vectors.sum(0), vectors.T @ vectors, 4)
    torch.testing.assert_close(residual(found, asked), residual(fit_subspace(vectors, 4), asked))


def test_averaged_heads(cifar):
    heads = []

    class Watch(training.Method):
        def before_training_exp(self, strategy, **kwargs):
            heads.append(weights(strategy.model.head.last))

        after_update = before_training_exp

    benchmark = on_pictures(cifar)
    strategy = make(Naive, benchmark, 4, plugins=[training.VISTAPromptPlugin(averages=(0.5, 0.9)), Watch()])
    strategy.train(benchmark.train_stream[0])
    x, _ = benchmark.samples.batch(torch.arange(6))
    features = strategy.model.eval().encoder(x)[:, 0]
    shares = [F.linear(features, **heads[-1]).softmax(1)]
    for decay in (0.5, 0.9):
        average = heads[0]
        for head in heads[1:]:
            average = {name: decay * value + (1 - decay) * head[name] for name, value in average.items()}
        shares.append(F.linear(features, **average).softmax(1))
    torch.testing.assert_close(strategy.model(x).exp(), torch.stack(shares).amax(0))


def test_even_boundaries_ignore_where_tasks_end(cifar):
    benchmark = on_pictures(cifar, stream=SiBlurry(tasks=3, updates=1), online=4, seed=1)
    strategy = make(Naive, benchmark, plugins=[training.DualPromptPlugin(boundaries="even")])
    seen, tasks = 0, len(benchmark.tasks)
    assert tasks > 1 and len(set(map(len, benchmark.rows["train"].values()))) > 1
    for piece in benchmark.train_stream:
        strategy.train(piece)
        assert len(strategy.model.encoder.inside.parts) == 1 + seen // (48 / tasks)
        seen += len(piece.dataset)


def test_lora_is_the_backbone_with_its_updates_merged(cifar):
    benchmark, strategy, x = trained(cifar, training.LoRAPlugin(rank=2, alpha=6))
    inside, merged = strategy.model.encoder.inside, copy.deepcopy(benchmark.samples.backbone.vit)
    layers = [layer for layer in merged.blocks.modules() if isinstance(layer, torch.nn.Linear)]
    for layer, up, down in zip(layers, inside.up, inside.down, strict=True):
        assert up.any() and len(down) == 2
        layer.weight += 3 * (up @ down).detach()
    expected = torch.stack([by_hand(merged, picture, {})[0] for picture in x])
    torch.testing.assert_close(strategy.model.encoder(x)[:, 0], expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("kind", [training.HorizonPlugin, training.RanPACPlugin])
def test_closed_form_methods_adapt_on_the_first_task_and_then_freeze(cifar, kind):
    benchmark, strategy, _ = trained(cifar, kind(size=64, adapt_encoder=True), tasks=1)
    _, alone, _ = trained(cifar, training.LoRAPlugin(), tasks=1)
    adapted, steps = weights(strategy.model.encoder), strategy.clock.train_iterations
    assert steps == 2 and all(value.any() for value in adapted.values())
    assert adapted.keys() == weights(alone.model.encoder).keys()
    strategy.train(benchmark.train_stream[1:])
    strategy.eval(benchmark.test_all_stream)
    assert same(adapted, weights(strategy.model.encoder)) and strategy.clock.train_iterations == steps
    assert strategy.evaluator.results()["headline"]["value"] > 80


def test_refusals(cifar, data):
    with pytest.raises(InputError, match="works inside a backbone"):
        training.LoRAPlugin().require_model(SCENARIOS["recognition"](data).make_model())
    with pytest.raises(InputError, match="needs a frozen backbone"):
        training.L2PPromptPlugin().require_model(on_pictures(cifar, train_backbone=True).make_model())
    with pytest.raises(InputError, match="block 5; the last is 4"):
        training.CODAPromptPlugin(blocks=[5]).require_model(on_pictures(cifar).make_model())
    with pytest.raises(InputError, match="each block once"):
        training.DualPromptPlugin(blocks=[1, 2])
    with pytest.raises(InputError, match="already holds"):
        benchmark = on_pictures(cifar)
        make(Naive, benchmark, plugins=[training.LoRAPlugin(), PROMPTS[l2p]()]).train(benchmark.train_stream[0])
