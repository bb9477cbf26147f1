"""What a fair rival of AFD needs."""

from ...training import AFD, AFDPlugin
from .settings import Settings


def frames_for_baselines(settings: Settings) -> list[str]:
    """Without AFD's loss on verbs, affordance tokens only hide the video. The user's own choice stands."""
    name = settings.of_scenario("affordances")
    chosen = {settings.name(*setting) for setting in settings.given}
    has_afd = any(isinstance(part, type) and issubclass(part, AFD | AFDPlugin) for part in settings.arguments)
    return [f"{name}=False"] if name in settings.flat() and name not in chosen and not has_afd else []
