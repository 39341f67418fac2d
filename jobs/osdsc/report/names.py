"""What the page calls each cluster, and its colour."""

from osdsc.describe.records import Level, Profile, largest_first
from osdsc.report import charts


class Named:
    """The clusters of one level. Colours follow size, so the largest get those that are easiest to tell apart."""

    def __init__(self, level: Level) -> None:
        self.level, self.sizes, self.clusters = level, level.sizes, largest_first(level.sizes)
        self._profiles = {profile.cluster: profile for profile in level.profiles}
        self.ranks = {cluster: rank for rank, cluster in enumerate(self.clusters)}

    def profile(self, cluster: int) -> Profile:
        return self._profiles.get(cluster) or Profile(cluster=cluster)

    def paint(self, cluster: int) -> str:
        return charts.color(self.ranks.get(cluster, -1))

    def name(self, cluster: int, n_words: int = 3) -> str:
        """Its keywords, or else its clearest traits, or else nothing."""
        profile = self.profile(cluster)
        traits = [
            f"{trait.feature}: {trait.value}"
            if trait.value
            else f"{'high' if trait.effect > 0 else 'low'} {trait.feature}"
            for trait in profile.traits[: (n_words + 1) // 2]
        ]
        return ", ".join(profile.keywords[:n_words] or traits)
