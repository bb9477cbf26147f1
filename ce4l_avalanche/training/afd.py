"""AFD: affordance-first decomposition (Xu et al., arXiv 2512.00694). The default values are ours."""

from collections.abc import Sequence
from typing import Any

import torch
from avalanche.evaluation.metric_results import MetricValue
from torch import Tensor, nn
from torch.nn import functional as F

from ..engine.loading import BatchSource, in_batches
from ..engine.strategy import Strategy, batches, loss_of, model_of
from ..engine.tasks import current_task, ends_task, starts_task
from ..errors import InputError, require_range
from ..evaluation.plugins import marked
from ..models.base import evaluating
from ..models.language.model import PAD, SCORES_A_FRAME, Answers, Asked, VideoLanguageModel, pad_prompts
from .base import Method, MethodStrategy
from .distillation import make_teacher
from .state import count_bytes

DIAGNOSTIC_BATCHES = 8
DIAGNOSTIC_NUMBERS = 2**25


def weak_alignment(log_p: Tensor, y: Answers) -> Tensor:
    """The mean over narrations of -log(the probability of its verbs, averaged over its frames)."""
    mass = ((y.windows @ log_p.exp()) * y.verbs).sum(-1) / y.windows.sum(-1).clamp(min=1)
    real = y.windows.any(-1)
    return -(mass.clamp(min=1e-12).log() * real).sum() / real.sum().clamp(min=1)


def linear_cka(first: Tensor, second: Tensor) -> float:
    first, second = first - first.mean(0), second - second.mean(0)
    return float((first.T @ second).norm() ** 2 / ((first.T @ first).norm() * (second.T @ second).norm()))


def farthest_points(points: Tensor, count: int) -> list[int]:
    """Start from the first point, and keep adding the one furthest from those chosen."""
    chosen = [0]
    distances = (points - points[0]).norm(dim=1)
    while len(chosen) < min(count, len(points)) and distances.max() > 0:
        chosen.append(int(distances.argmax()))
        distances = torch.minimum(distances, (points - points[chosen[-1]]).norm(dim=1))
    return chosen


def _choices(model: Any, asked: Asked) -> Tensor:
    """Logits [B, decisions, options]. For moments, each frame's scores are decisions between yes and no."""
    logits = model(asked).logits
    return F.pad(logits.flatten(1)[..., None], (0, 1)) if model.form == "moments" else logits


class AFDPlugin(Method):
    """Keeps the affordance head stable, and puts all plasticity in the scheduler.

    Growth changes no output, and keeps the optimiser's state. The task and replay losses also train the verbs'
    embeddings, which the head's own loss does not depend on. TensorBoard gets `afd/prototype_drift`, `afd/cka`,
    `afd/mean_rank` and `afd/max_rank`.

    :param affordance_weight: of the head's loss, which is weak alignment + `consistency` x KL.
    :param consistency: of the KL to the previous task's head.
    :param replay_weight: of the KL to the previous task's model, on old questions asked of current videos.
    :param temperature: of that KL.
    :param confidence: it counts only where the previous model's top probability is at least this.
    :param questions: how many old questions are kept.
    :param growth: before each task an expert's rank grows by floor(growth x (conflict - threshold)), up to the cap.
    :param threshold: the conflict below which no rank grows.
    :param probe_batches: how many batches give the gradient that the conflict is measured on.
    :param answer_tokens: how many tokens of the previous model's own answer the replay compares.
    :param tolerance: for `confidence`, a span's start or end has the probability of all frames within this share of the
        clip. One frame of many is seldom likely enough.
    """

    def __init__(
        self,
        affordance_weight: float = 1.0,
        consistency: float = 0.5,
        replay_weight: float = 0.5,
        temperature: float = 2.0,
        confidence: float = 0.3,
        questions: int = 256,
        growth: float = 16.0,
        threshold: float = 0.05,
        probe_batches: int = 2,
        answer_tokens: int = 8,
        tolerance: float = 0.1,
    ) -> None:
        require_range(
            0, affordance_weight=affordance_weight, consistency=consistency, replay_weight=replay_weight, growth=growth
        )
        require_range(0, 1, confidence=confidence, threshold=threshold, tolerance=tolerance)
        require_range(1, questions=questions, probe_batches=probe_batches, answer_tokens=answer_tokens)
        require_range(0.01, temperature=temperature)
        super().__init__()
        self.affordance_weight = affordance_weight
        self.consistency = consistency
        self.replay_weight = replay_weight
        self.temperature = temperature
        self.confidence = confidence
        self.questions = questions
        self.growth = growth
        self.threshold = threshold
        self.probe_batches = probe_batches
        self.answer_tokens = answer_tokens
        self.tolerance = tolerance
        self.teacher: Any = None
        self.memory: list[list[int]] = []
        """The tokens of past questions. No video and no answer is kept."""
        self.history: list[Tensor] = []
        """For each layer, the sum of the earlier tasks' expert gradients."""
        self.probed = 0

    def require_model(self, model: nn.Module) -> None:
        if not isinstance(model, VideoLanguageModel):
            raise InputError("AFD needs a video-language scenario. Use gin/afd_qa.gin or gin/afd_grounding.gin.")
        if model.affordances and not model.verbs:
            raise InputError(
                "AFD's affordance head learns from verbs, and this data has none: no labelled segments, and no common "
                "English verb in a benchmark's queries. Add them, or set ContinualVideoLanguage.affordances=False."
            )

    def before_training_exp(self, strategy: Strategy, **kwargs: Any) -> None:
        self.require_model(model_of(strategy))
        model_of(strategy).isolated = True
        current_task(strategy, self)
        restored = self.probed == strategy.clock.train_exp_counter + 1  # A checkpoint brought this task's ranks.
        if starts_task(strategy) and not restored:
            self.probed = strategy.clock.train_exp_counter + 1
            self.grow(model_of(strategy), self._probe(strategy))

    def _probe(self, strategy: Strategy) -> list[Tensor]:
        dataset = strategy.experience.dataset
        order = in_batches(torch.randperm(len(dataset)).tolist(), strategy.train_mb_size)[: self.probe_batches]
        model_of(strategy).zero_grad()
        for x, y, _ in BatchSource([dataset]).loader(order):
            loss_of(strategy, strategy.model(x.to(strategy.device)), y.to(strategy.device)).backward()
        gradients = [layer.expert_gradients() / len(order) for layer in model_of(strategy).head.layers]
        model_of(strategy).zero_grad()
        return gradients

    def grow(self, model: Any, gradients: list[Tensor]) -> None:
        """Conflict is [-cos(this task's gradient, the mean of the earlier tasks')]+, for each expert."""
        for layer, now, before in zip(model.head.layers, gradients, self.history, strict=False):
            conflict = -F.cosine_similarity(now, before, eps=1e-30)
            extra = (self.growth * (conflict - self.threshold).clamp(min=0)).floor().long()
            layer.ranks.add_(extra).clamp_(max=layer.cap)
        self.history = [*map(torch.add, gradients, self.history)] if self.history else gradients

    def affordance_loss(self, x: Asked, y: Answers, log_p: Tensor) -> Tensor:
        loss = weak_alignment(log_p, y)
        if self.teacher is not None:
            with torch.no_grad():
                _, before = self.teacher.encoder(x.video)
            loss = loss + self.consistency * F.kl_div(log_p, before, log_target=True, reduction="none").sum(-1).mean()
        return loss

    def _to_follow(self, video: Tensor, prompts: Tensor) -> Tensor | None:
        """No answer is stored, so the teacher writes one. A single token is compared before any is written."""
        if self.teacher.form in SCORES_A_FRAME:
            return None
        if self.answer_tokens == 1:
            return prompts.new_zeros(len(prompts), 1)
        return self.teacher.own_answers(video, prompts, self.answer_tokens)

    def _top_probability(self, logits: Tensor) -> Tensor:
        """[B, decisions, options] -> [B, decisions]"""
        probabilities = logits.softmax(-1)
        if self.teacher.form == "span" and (reach := round(self.tolerance * logits.shape[-1])):
            probabilities = F.pad(probabilities, (reach, reach)).unfold(-1, 2 * reach + 1, 1).sum(-1)
        return probabilities.amax(-1)

    def replay_loss(self, model: nn.Module, x: Asked) -> Tensor:
        """Old questions about half the batch's videos: the KL at each token of the answer, or each end of a span."""
        video = x.video[: -(-len(x.video) // 2)]
        drawn = torch.randint(len(self.memory), (len(video),))
        prompts = pad_prompts([torch.tensor(self.memory[i]) for i in drawn]).to(video.device)
        with torch.no_grad():
            asked = Asked(video, prompts, self._to_follow(video, prompts))
            before = _choices(self.teacher, asked)
        real = torch.ones_like(before[..., 0]) if asked.answers is None else asked.answers != PAD
        sure = (self._top_probability(before) * real).sum(1) / real.sum(1) >= self.confidence
        student, teacher = ((logits / self.temperature).log_softmax(-1) for logits in (_choices(model, asked), before))
        divergence = F.kl_div(student, teacher, log_target=True, reduction="none").sum(-1)
        return self.temperature**2 * ((divergence * real).sum(1) / real.sum(1) * sure).mean()

    def before_backward(self, strategy: Strategy, **kwargs: Any) -> None:
        if model_of(strategy).affordances:
            loss = self.affordance_loss(strategy.mb_x, strategy.mb_y, strategy.mb_output.affordances)
            strategy.loss += self.affordance_weight * loss
        if self.memory and self.replay_weight:
            strategy.loss += self.replay_weight * self.replay_loss(model_of(strategy), strategy.mb_x)

    def after_training_exp(self, strategy: Strategy, **kwargs: Any) -> None:
        if not ends_task(strategy):
            return
        model = model_of(strategy)
        prompts = dict.fromkeys(map(tuple, self.memory))
        videos: list[Tensor] = []
        with evaluating(model):
            for x, _ in batches(strategy, current_task(strategy, self).dataset):
                prompts |= dict.fromkeys(tuple(token for token in row if token != PAD) for row in x.prompts.tolist())
                if len(videos) < DIAGNOSTIC_BATCHES and sum(map(torch.numel, videos)) < DIAGNOSTIC_NUMBERS:
                    videos.append(x.video)
            questions = [list(prompt) for prompt in prompts]
            pooled = torch.cat([model.language.pooled(torch.tensor([q], device=strategy.device)) for q in questions])
            self.memory = [questions[i] for i in farthest_points(pooled, self.questions)]
            self._publish(strategy, torch.cat(videos))
        self.teacher = make_teacher(model)

    def _publish(self, strategy: Strategy, video: Tensor) -> None:
        """Drift and CKA compare the head before and after this task, on this task's videos."""
        ranks = torch.cat([layer.ranks for layer in model_of(strategy).head.layers]).float()
        values = {"mean_rank": float(ranks.mean()), "max_rank": float(ranks.max())}
        if self.teacher is not None:
            z0, log_p0 = (part.flatten(0, 1) for part in self.teacher.encoder(video))
            z1, log_p1 = (part.flatten(0, 1) for part in model_of(strategy).encoder(video))
            values["prototype_drift"] = 1 - float(F.cosine_similarity(log_p0.exp().T @ z0, log_p1.exp().T @ z1).mean())
            values["cka"] = linear_cka(z0, z1)
        simulated = getattr(getattr(strategy.experience.origin_stream, "benchmark", None), "simulated", False)
        for name, value in values.items():
            tag = marked(f"afd/{name}", simulated)
            strategy.evaluator.publish_metric_value(MetricValue(self, tag, value, strategy.clock.train_exp_counter + 1))

    def bytes_needed(self, model: nn.Module, benchmark: Any) -> int:
        """The teacher's. The questions and gradients are far smaller, and are counted as they come."""
        return count_bytes(model.state_dict())

    def state_dict(self) -> dict[str, Any]:
        teacher = None if self.teacher is None else self.teacher.state_dict()
        learned = {"teacher": teacher, "memory": self.memory, "history": self.history, "probed": self.probed}
        return learned | {"answer_tokens": self.answer_tokens}

    def load_state_dict(self, state: dict[str, Any], strategy: Strategy, stream: Sequence[Any]) -> None:
        self.answer_tokens = state["answer_tokens"]
        self.memory = state["memory"]
        self.probed = state["probed"]
        self.history = [gradient.to(strategy.device) for gradient in state["history"]]
        if state["teacher"] is not None:
            self.teacher = make_teacher(model_of(strategy), state["teacher"])


class AFD(MethodStrategy, of=AFDPlugin):
    """`Naive` with `AFDPlugin`. It takes the plugin's arguments by name, and as `naive` those of `Naive`."""
