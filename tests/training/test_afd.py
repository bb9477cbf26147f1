import math
import sys

import pytest
import tokenizers
import torch
import transformers
from avalanche.training import JointTraining
from pytest import approx

from ce4l_avalanche import InputError
from ce4l_avalanche.benchmarks.video_language import METRICS
from ce4l_avalanche.evaluation.scoring import score
from ce4l_avalanche.experiment import CheckpointPlugin
from ce4l_avalanche.experiment.store.checkpoint_file import read_checkpoint, write_checkpoint
from ce4l_avalanche.models.language.frozen import FrozenLanguageModel
from ce4l_avalanche.models.language.halves import Halves
from ce4l_avalanche.models.language.model import Answers, Reply, span_loss, token_loss
from ce4l_avalanche.models.language.spans import best_spans
from ce4l_avalanche.training import AFD
from ce4l_avalanche.training.afd import farthest_points, linear_cka, weak_alignment

from helpers import SCENARIOS, make, run_arguments, run_stream, write_csv


def after_one_task(data, scenario="qa", **options):
    benchmark = SCENARIOS[scenario](data)
    strategy = make(AFD, benchmark, confidence=0.0, **options)
    strategy.train(benchmark.train_stream[0])
    dataset = benchmark.train_stream[1].dataset
    return strategy, benchmark, dataset.collate_fn([dataset[i] for i in range(6)])


@pytest.mark.parametrize("scenario", ["qa", "grounding", "moments"])
def test_each_loss_reaches_only_its_part(data, scenario):
    strategy, benchmark, (x, y, _) = after_one_task(data, scenario)
    model, plugin = strategy.model, strategy.method
    strategy.train(benchmark.train_stream[1])
    for parameter in model.parameters():
        parameter.data += 0.01 * torch.randn_like(parameter)

    def reached(loss):
        model.zero_grad()
        loss.backward()
        return {
            name for name, parameter in model.named_parameters() if parameter.grad is not None and parameter.grad.any()
        }

    head, scheduler = ({n for n, _ in model.named_parameters() if n.startswith(part)} for part in ("encoder.", "head."))
    assert reached(plugin.affordance_loss(x, y, model(x).affordances)) == head
    for loss in (benchmark.criterion(model(x), y), plugin.replay_loss(model, x)):
        assert (
            {"head.table", "head.keys.weight", "head.values.weight", "head.layers.0.router.weight"}
            <= reached(loss)
            <= scheduler
        )
    assert all(parameter.grad is None for parameter in model.language.model.parameters())


def test_growth_keeps_outputs_and_optimiser_state_and_the_new_part_trains(data):
    strategy, benchmark, (x, *_) = after_one_task(data, growth=5.0, threshold=0.3)
    model, plugin, layer = strategy.model, strategy.method, strategy.model.head.layers[0]
    b = layer.experts["q_proj"].b
    before, moments, history = model(x).logits, strategy.optimizer.state[b]["exp_avg"].clone(), list(plugin.history)
    assert b[:, :4].any() and not b[:, 4:].any()
    agreement = torch.tensor([-1.0, 1, -1, 1])[:, None]
    plugin.grow(model, [0.1 * gradient * agreement for gradient in history])
    assert layer.ranks.tolist() == [7, 4, 7, 4]  # 4 + floor(5 x (1 - 0.3)) where the gradients are opposed.
    assert torch.equal(model(x).logits, before) and torch.equal(strategy.optimizer.state[b]["exp_avg"], moments)
    plugin.growth = 0
    strategy.train(benchmark.train_stream[1])
    assert b.any(-1).sum(1).tolist() == [7, 4, 7, 4]
    plugin.growth = 1e6
    plugin.grow(model, [-gradient for gradient in plugin.history])
    assert layer.ranks.tolist() == [16] * 4


def test_the_memory_holds_only_questions_and_diagnostics_are_logged(data):
    strategy, benchmark, _ = after_one_task(data, questions=2)
    logged, state = strategy.train(benchmark.train_stream[1]), strategy.method.state_dict()
    texts = {strategy.model.language.text(tokens) for tokens in state["memory"]}
    assert len(texts) == 2 and texts < {f"What is done{word}?\nAnswer:" for word in ("", " first", " last")}
    assert (
        set(state) == {"teacher", "memory", "history", "probed", "answer_tokens"}
        and state["teacher"].keys() == strategy.model.state_dict().keys()
    )
    assert 0 < logged["afd/cka"] <= 1 and logged["afd/prototype_drift"] > 0 and logged["afd/mean_rank"] >= 4


def test_an_unsure_teacher_is_ignored(data):
    strategy, _, (x, *_) = after_one_task(data)
    strategy.model.head.table.data.normal_()
    assert strategy.method.replay_loss(strategy.model, x) > 0
    strategy.method.confidence = 1.0
    assert strategy.method.replay_loss(strategy.model, x) == 0


def test_generation_equals_teacher_forcing_and_never_sees_the_answer(data):
    strategy, benchmark, _ = after_one_task(data)
    model, dataset = strategy.model.eval(), benchmark.test_ego_stream[0].dataset
    x, *_ = dataset.collate_fn([dataset[i] for i in range(3)])
    assert x.answers is None
    slow = torch.zeros(3, model.max_answer, dtype=torch.long)
    for step in range(model.max_answer):
        slow[:, step] = model(x._replace(answers=slow)).logits[:, step].argmax(-1)
    assert model(x).texts == tuple(map(model.language.text, slow.tolist()))


@pytest.fixture
def llama(tmp_path):
    """A small Llama whose tokenizer, like the real one's, puts <s> first through its post-processor."""
    words = ["<unk>", "<s>", "</s>", "a", "What", "is", "done", "?", "Answer", ":"]
    core = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: n for n, word in enumerate(words)}, "<unk>"))
    core.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    core.post_processor = tokenizers.processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core, bos_token="<s>", eos_token="</s>")
    tokenizer.save_pretrained(tmp_path / "llama")
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=10, **sizes)).save_pretrained(tmp_path / "llama")
    return str(tmp_path / "llama")


def test_a_prompt_starts_as_its_tokenizer_would_start_it(llama):
    language = FrozenLanguageModel(llama)
    assert (
        language.prompt("What is done?")
        == [1, 4, 5, 6, 7, 8, 9]
        == language.tokenizer("What is done?\nAnswer:").input_ids
    )
    assert language.answer("a") == [3, 2]
    assert FrozenLanguageModel("tiny").prompt("a")[0] == ord("a") + 3  # Its tokenizer only appends an end.


@pytest.mark.slow
def test_replay_sees_a_change_after_the_first_token(data):
    strategy, _, (x, *_) = after_one_task(data, epochs=3)
    model, plugin = strategy.model.eval(), strategy.method
    written = plugin.teacher.own_answers(x.video, x.prompts, 3)
    assert written.shape == (6, 3)
    assert [text[:2] for text in plugin.teacher(x._replace(answers=None)).texts] == [
        model.language.text(row)[:2] for row in written.clamp(min=0).tolist()
    ]

    def changed_later(asked):
        reply = model(asked)
        return reply._replace(logits=torch.cat([reply.logits[:, :1], 3 * reply.logits[:, 1:]], 1))

    changed_later.form = "text"
    assert plugin.replay_loss(model, x).item() == approx(0, abs=1e-5) and plugin.replay_loss(changed_later, x) > 0.01
    plugin.answer_tokens = 1
    assert plugin.replay_loss(changed_later, x).item() == approx(0, abs=1e-5)


def test_the_teachers_answer_stops_at_its_end(data, monkeypatch):
    model = SCENARIOS["qa"](data).make_model()
    monkeypatch.setattr(model, "_generate", lambda *_: (torch.tensor([[7, 1, 9, 1], [7, 8, 9, 1]]), None))
    written = model.own_answers(torch.zeros(2, 8, 12), torch.ones(2, 3, dtype=torch.long), 4)
    assert written.tolist() == [[7, 1, -100, -100], [7, 8, 9, 1]]  # 1 ends a text.


def test_the_rank_does_not_change_the_attention_to_the_video(data):
    usual, fixed = (SCENARIOS["qa"](data, rank=rank, max_rank=8).make_model().head.layers[0] for rank in (4, 8))
    usual.out.weight.data.normal_()
    fixed.out = usual.out
    inputs = torch.randn(1, 8, 16), torch.randn(1, 8, 16), None, None, torch.randn(1, 3, 64)
    assert torch.equal(usual.attend(*inputs), fixed.attend(*inputs)) and not torch.equal(
        usual.attend(*inputs), inputs[-1]
    )


def test_a_checkpoint_of_the_first_release_keeps_its_ways(data, llama, tmp_path, monkeypatch):
    def restored():
        benchmark = SCENARIOS["qa"](data, language_model=llama, rank=8)
        strategy = make(AFD, benchmark)
        CheckpointPlugin(tmp_path / "saved").restore(strategy, benchmark.train_stream)
        layer = strategy.model.head.layers[0]
        return (
            strategy,
            benchmark,
            (benchmark.samples.prompts[0][0], layer.divisor, strategy.method.answer_tokens),
        )

    strategy, benchmark, ways = restored()
    strategy.train(benchmark.train_stream[0])
    assert ways == restored()[2] == (1, 4, 8)
    state = read_checkpoint(tmp_path / "saved")
    (_, method), *_ = state["plugins"]
    del (
        state["identity"]["conventions"],
        state["model"]["head.layers.0.divisor"],
        method["answer_tokens"],
        state["identity"]["AFDPlugin.tolerance"],
    )
    with monkeypatch.context() as patch:
        patch.setattr("ce4l_avalanche.experiment.store.checkpoint_file.FORMAT", 1)
        write_checkpoint(tmp_path / "saved", state)
    strategy, benchmark, ways = restored()
    strategy.train(benchmark.train_stream[1])
    assert ways == restored()[2] == (4, 8, 1)


@pytest.mark.slow
def test_joint_uses_the_video(data):
    benchmark = SCENARIOS["grounding"](data, lr=0.01)
    scores = run_stream(make(JointTraining, benchmark, epochs=15), benchmark)["scores"]["test_ego"]["r1@0.5"]
    assert scores["final"] > scores["label_only"] + 20


def test_losses_and_scores_by_hand():
    probabilities = torch.tensor([[[0.5, 0.25, 0.25], [0.1, 0.1, 0.8]]])
    y = Answers(
        torch.tensor([[0, -100]]), (), torch.tensor([[[1.0, 1], [0, 0]]]), torch.tensor([[[1.0, 1, 0], [0, 0, 0]]])
    )
    assert weak_alignment(probabilities.log(), y).item() == approx(-math.log((0.75 + 0.2) / 2))
    assert token_loss(Reply(probabilities.log(), None), y).item() == approx(math.log(2))
    # Uniform over four frames, the expected span is [1.5, 2.5), inside the true [1, 3).
    assert span_loss(
        Reply(torch.zeros(1, 2, 4), None), y._replace(targets=torch.tensor([[0.25, 0.75]]))
    ).item() == approx(2 * math.log(4) + 0.5)
    assert best_spans(torch.tensor([[[0, 9.0, 1, 0], [9, 0, 5, 4]]]))[0, :2].tolist() == [[0.25, 0.75], [0, 0.25]]
    assert score(METRICS["text"], [("Pour  it", "pour it"), ("x", "y")]) == {"acc": 50}
    assert score(METRICS["steps"], [("take, pour", "take, open, pour, put")]) == {"edit": 50}
    assert farthest_points(torch.tensor([[0.0], [1], [10], [0], [4]]), 9) == [0, 2, 4, 1]
    z = torch.randn(200, 4)
    assert (
        linear_cka(z, 3 * z @ torch.linalg.qr(torch.randn(4, 4))[0]) == approx(1)
        and linear_cka(z, torch.randn(200, 4)) < 0.1
    )


def queries(own, *extra):
    header = ["video", "question", "answer", "options", "start", "end", "steps"]
    rows = [
        [video, question, *cells]
        for video in ("t0_ego0", "t0_ego1", "t0_ego2")
        for question, *cells in [("Which?", "right", "right|wrong|worse", "", "", "")] * 8
        + [("When?", "", "", 1, 2, ""), ("How?", "", "", "", "", "cut|stir")]
    ]
    write_csv(own / "queries.csv", [header, *extra, *rows])
    return own


def test_your_own_queries(own):
    shuffles = [
        [s[1].texts[0] for s in SCENARIOS["qa"](queries(own), seed=seed).train_stream[0].dataset] for seed in (0, 0, 1)
    ]
    assert shuffles[0] == shuffles[1] != shuffles[2] and set(shuffles[0]) == set("ABC")
    assert SCENARIOS["qa"](own).label_only("test_ego")[1] == {"acc": 100}
    assert SCENARIOS["qa"](own, answers="steps").test_ego_stream[0].dataset[0][1].texts == ("cut, stir",)
    assert SCENARIOS["grounding"](own).label_only("test_ego")[1]["r1@0.5"] == 100


@pytest.mark.parametrize(
    ("scenario", "cells", "message"),
    [
        ("qa", ["why " * 200, "x", "", "", "", ""], "the query takes 8.. tokens, more than the limit of 512"),
        ("qa", ["Which?", "x", "y|z", "", "", ""], "the answer is not among the options"),
        ("qa", ["Which?", "x", "", 1, 2, ""], "fill in exactly one"),
        ("grounding", ["When?", "", "", 10, 90, ""], "the span .* lies outside its video"),
    ],
)
def test_bad_queries(own, scenario, cells, message):
    with pytest.raises(InputError, match=f"queries.csv, line 2: {message}"):
        SCENARIOS[scenario](queries(own, ["t0_ego0", *cells]))


def test_without_the_extra(data, tmp_path, ce4l, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    arguments = run_arguments("qa", "afd", data, tmp_path, "--bind=ContinualVideoLanguage.language_model='any'")
    assert 'pip install ".[hf]"' in ce4l(*arguments, code=2)
    ce4l(*run_arguments("recognition", "vista", data, tmp_path, epochs=1))


@pytest.mark.parametrize("scenario", ["qa", "grounding"])
def test_kept_lower_layers_give_what_the_whole_model_gives(data, scenario, monkeypatch):
    benchmark = SCENARIOS[scenario](data, steered_layers=1)
    cut, whole = benchmark.make_model().eval(), SCENARIOS[scenario](data).make_model().eval()
    for parameter in cut.parameters():
        parameter.data += 0.3 * torch.randn_like(parameter)
    # The whole model's first layer is as it began, so it changes nothing.
    whole.load_state_dict({k.replace("layers.0", "layers.1"): v for k, v in cut.state_dict().items()}, strict=False)
    for dataset in (benchmark.train_stream[0].dataset, benchmark.test_ego_stream[0].dataset):
        x, *_ = dataset.collate_fn([dataset[i] for i in range(6)])
        first = cut(x)
        assert first.texts == whole(x).texts and torch.allclose(first.logits, whole(x).logits, atol=1e-3)
        with monkeypatch.context() as patch:
            patch.setattr(cut.language.halves(1).lower, "forward", None)
            assert torch.equal(cut(x).logits, first.logits)
    with pytest.raises(InputError, match="has only 2 layers"):
        SCENARIOS[scenario](data, steered_layers=3).make_model()


def test_a_family_that_cannot_be_cut_is_refused():
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "vocab_size": 10}
    sizes |= {"num_attention_heads": 2, "num_key_value_heads": 2, "initializer_range": 0.5}
    assert len(Halves(transformers.Qwen2Model(transformers.Qwen2Config(**sizes)), 1).upper.layers) == 1
    with pytest.raises(InputError, match="cannot be cut"):  # It scales what it is given.
        Halves(transformers.GraniteModel(transformers.GraniteConfig(embedding_multiplier=12.0, **sizes)), 1)


def test_the_router_reads_how_a_question_differs_from_the_first_batchs(data):
    scheduler = SCENARIOS["qa"](data).make_model().head
    first, later = torch.randn(2, 5, 64)
    scheduler.asked(first)
    assert torch.allclose(scheduler.asked(later), (later - first.mean(0)) / 8)
    scheduler.load_state_dict(SCENARIOS["qa"](data, centred_router=False).make_model().head.state_dict())
    assert torch.equal(scheduler.asked(later), later)


def test_a_span_is_sure_if_its_frames_are_near_each_other(data):
    plugin = after_one_task(data, "grounding")[0].method
    near, far = [0.1, 0.2, 0.2, 0.2, 0.05, 0.05, 0.05, 0.05, 0.05, 0.05], [0.2, 0, 0] * 3 + [0.4]
    logits = torch.tensor([[near, far]]).log()
    assert plugin._top_probability(logits)[0].tolist() == approx([0.6, 0.4])
    plugin.tolerance = 0
    assert plugin._top_probability(logits)[0].tolist() == approx([0.2, 0.4])


def test_questions_from_descriptions(own):
    rows = [[0, 2, "cut", "Cut the leek"], [2, 3, "stir_in", "Stir"], [5, 6, "stir_in", "stir."]]
    table = [[video, *row] for video in ("t0_ego0", "t0_ego2") for row in rows]
    write_csv(own / "segments.csv", [["video", "start", "end", "label", "text"], *table])
    asked = SCENARIOS["qa"](own, questions="descriptions").items
    assert [(q.question, q.answer, q.clip.start) for q in asked[:2]] == [
        ("a: what is done?", "cut", 0),
        ("a: what is done?", "stir in", 4),
    ]
    grounding = SCENARIOS["grounding"](own, questions="descriptions")
    assert [(q.question, q.moment, q.clip.stop) for q in grounding.items] == [("When: Cut the leek?", (0, 4), None)] * 2
    assert [len(query.narrations) for query in grounding.items] == [3, 0]
    assert any(note.startswith("4 segments share their text") for note in grounding.notes)
