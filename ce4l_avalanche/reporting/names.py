"""What a report calls methods, metrics and scenarios. Any name that is not listed here stays as it is."""

import re
import unicodedata

METHODS = {
    "joint": "Joint",
    "finetune": "Fine-tuning",
    "er": "ER",
    "derpp": "DER++",
    "er_ace": "ER-ACE",
    "balanced_er": "Balanced ER",
    "ewc": "EWC",
    "lwf": "LwF",
    "l2p": "L2P+",
    "sprompt": "S-Prompt+",
    "vista": "VISTA",
    "lora": "LoRA",
    "l2p_prompt": "L2P",
    "dualprompt": "DualPrompt",
    "coda_prompt": "CODA-Prompt",
    "vista_prompt": "VISTA-Prompt",
    "ncm": "NCM",
    "slda": "SLDA",
    "fecam": "FeCAM",
    "ranpac": "RanPAC",
    "horizon": "Horizon",
    "afd": "AFD",
}
"""In the order of the rows of the detailed tables."""

_METRICS = {
    "top1": "Top-1",
    "balanced_acc": "Balanced acc.",
    "macro_f1": "Macro F1",
    "auc": "AUC",
    "ap": "AP",
    "acc": "Acc",
    "edit": "Edit",
    "f1@avg": "F1 (mean)",
    "ranking_acc": "Ranking acc.",
    "top5_recall": "Top-5 recall",
    "top5_recall_present": "Top-5 recall (present)",
    "success": "Success",
    "action_error": "Action error",
    "aued": "AUED",
    "map": "mAP (mean)",
}
_SCENARIOS = {
    "skill": "Skill assessment",
    "skill_rn": "Skill assessment (RN)",
    "skill_tl": "Skill assessment (TL)",
    "anticipation_verb": "Verb anticipation",
    "anticipation_noun": "Noun anticipation",
    "anticipation_action": "Action anticipation",
    "qa": "Question answering",
    "moments": "Moment retrieval",
    "steps": "Step recognition",
}


def method_name(method: str) -> str:
    return METHODS.get(method, method)


def metric_name(metric: str) -> str:
    if re.fullmatch(r"(map|r\dx)@[\d.]+", metric):
        return metric.replace("map", "mAP").replace("r", "R")
    return _METRICS.get(metric) or (metric.upper() if re.fullmatch(r"(f1|ed|r\d)@[\d.]+", metric) else metric)


def scenario_name(scenario: str) -> str:
    return _SCENARIOS.get(scenario) or scenario[:1].upper() + scenario[1:]


class FileNames:
    """Hands out names that are safe in any file system and in LaTeX, and never the same one twice."""

    def __init__(self) -> None:
        self._uses: dict[str, int] = {}

    def new(self, *titles: str) -> str:
        parts = []
        for title in titles:
            plain = unicodedata.normalize("NFKD", title).encode("ascii", "ignore").decode().lower()
            parts.append("-".join(re.findall(r"[a-z0-9]+", plain))[:90])
        name = "--".join(parts)
        self._uses[name] = self._uses.get(name, 0) + 1
        return name if self._uses[name] == 1 else f"{name}--{self._uses[name]}"
