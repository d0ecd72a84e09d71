"""Looking up each sample's class, for the classification losses."""

from numbagrad.runtime.jit.dialect import Pointer, failure, like, njit


@njit
def pick(
    scores: Pointer,
    labels: Pointer,
    class_weights: Pointer,
    picked: Pointer,
    weights: Pointer,
    slopes: Pointer,
    classes: int,
    inner: int,
    ignored: int,
    start: int,
    stop: int,
) -> int:
    """Each sample's score and weight, both 0 if it is ignored. Scores are (outer, classes, inner).

    `slopes` come as probabilities, and leave as the gradient of each sample's own cross-entropy.
    """
    for sample in range(start, stop):
        label = labels[sample]
        first = sample * classes if inner == 1 else sample // inner * (classes - 1) * inner + sample
        if label == ignored:
            picked[sample] = weights[sample] = 0
            if slopes is not None:
                for i in range(classes):
                    slopes[first + i * inner] = 0
        elif 0 <= label < classes:
            picked[sample] = scores[first + label * inner]
            weights[sample] = like(weights, 1) if class_weights is None else class_weights[label]
            if slopes is not None:
                slopes[first + label * inner] -= like(slopes, 1)
        else:
            return failure(label)
    return 0
