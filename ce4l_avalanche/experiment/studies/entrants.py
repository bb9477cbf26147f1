"""The methods that `ce4l compare` runs, and what it tunes for each. The keys are bundled gin files."""

from typing import NamedTuple

from ...results import Values

_REPLAYED = "replay_ratio=uniform(0.2, 0.7)"
_WEIGHT = "weight=loguniform(0.01, 10)"
_FEWER_CHUNKS = (None, "chunks=4", "chunks=3", "chunks=2", "chunks=1")
_NEW_CLASSES = ("new_classes=True", None)


class Entrant(NamedTuple):
    """Its texts are gin bindings, or ranges as for `ce4l tune --space`, each without the plugin's name."""

    plugin: str = ""
    ranges: tuple[str, ...] = ()
    """Beside the learning rate, which is tuned for every method that takes gradient steps."""
    tries: tuple[str | None, ...] = (None,)
    """The first of these with which it suits the scenario and fits the budget is taken. None changes nothing."""
    tunes_chunks: bool = False
    """From one up to as many as fit."""

    def named(self, *texts: str | None) -> list[str]:
        return [f"{self.plugin}.{text}" for text in texts if text]

    def space(self, settings: Values) -> list[str]:
        most = settings[f"{self.plugin}.chunks"] if self.tunes_chunks else 1
        return self.named(*self.ranges, f"chunks=int(1, {most})" if most > 1 else None)


ENTRANTS = {
    "er": Entrant("ERPlugin", (_REPLAYED,)),
    "derpp": Entrant("DERppPlugin", (_REPLAYED, _WEIGHT)),
    "ewc": Entrant("EWCPlugin", ("weight=loguniform(0.01, 1e4)",)),
    "lwf": Entrant("LwFPlugin", (_WEIGHT,)),
    "l2p": Entrant("L2PPlugin", ("top_k=int(1, 3)",)),
    "sprompt": Entrant("SPromptPlugin", ("centres=logint(4, 32)",), _NEW_CLASSES),
    "vista": Entrant("VISTAPlugin", ("top_k=int(1, 2)", "rank=logint(4, 32)"), _NEW_CLASSES),
    "ncm": Entrant("NCMPlugin", (), _FEWER_CHUNKS, tunes_chunks=True),
    "slda": Entrant("SLDAPlugin", ("shrinkage=loguniform(1e-4, 1)",), _FEWER_CHUNKS, tunes_chunks=True),
    "fecam": Entrant(
        "FeCAMPlugin", ("shrinkage=loguniform(0.1, 100)", "power=uniform(0.5, 1)"), _FEWER_CHUNKS, tunes_chunks=True
    ),
    "ranpac": Entrant("RanPACPlugin", tunes_chunks=True),
    "horizon": Entrant("HorizonPlugin", tunes_chunks=True),
    "l2p_prompt": Entrant("L2PPromptPlugin", ("length=logint(2, 20)",)),
    "vista_prompt": Entrant("VISTAPromptPlugin", ("length=logint(2, 20)",)),
    "dualprompt": Entrant("DualPromptPlugin", ("length=logint(2, 20)",)),
    "coda_prompt": Entrant("CODAPromptPlugin", ("length=logint(2, 20)",)),
    "lora": Entrant("LoRAPlugin", ("rank=logint(2, 32)",)),
    "afd": Entrant(
        "AFDPlugin",
        ("replay_weight=loguniform(0.2, 5)", "consistency=loguniform(0.2, 5)", "temperature=uniform(1, 2)"),
    ),
}
USUAL = ["joint", "finetune", "er", "er_ace", "derpp", "vista", "ncm", "slda", "ranpac", "horizon"]
