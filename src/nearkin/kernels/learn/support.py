"""The objective of weight-adjusted kNN."""

from nearkin.kernels.machine.compiler import kernel
from nearkin.kernels.machine.spans import Span


@kernel
def count_supported(
    similarities: Span, is_ally: Span, count: int, k: int, share: float, best: Span
) -> int:
    """Count the rows whose allies hold ``share`` of the similarity of their k most similar.

    Each row has ``count`` candidates. ``best`` is scratch for k + 1 positions.
    """
    supported = 0
    for start in range(0, len(similarities), count):
        for index in range(count):
            hole = min(index, k)
            while hole and similarities[best[hole - 1]] < similarities[start + index]:
                best[hole] = best[hole - 1]
                hole -= 1
            best[hole] = start + index
        allied = everyone = 0.0
        for rank in range(k):
            similarity = max(similarities[best[rank]], 0.0)
            allied, everyone = allied + similarity * is_ally[best[rank]], everyone + similarity
        supported += (allied >= share * everyone) & (everyone > 0)
    return supported
