"""The layers as functions, one file for each family."""

from numbagrad.core import overrides as _overrides
from numbagrad.core.tensor import Tensor
from numbagrad.nn.functional.activation import *  # noqa: F403
from numbagrad.nn.functional.attention import *  # noqa: F403
from numbagrad.nn.functional.convolution import *  # noqa: F403
from numbagrad.nn.functional.dense import *  # noqa: F403
from numbagrad.nn.functional.distance import *  # noqa: F403
from numbagrad.nn.functional.dropout import *  # noqa: F403
from numbagrad.nn.functional.interpolation import *  # noqa: F403
from numbagrad.nn.functional.linear_loss import *  # noqa: F403
from numbagrad.nn.functional.loss import *  # noqa: F403
from numbagrad.nn.functional.margin import *  # noqa: F403
from numbagrad.nn.functional.normalization import *  # noqa: F403
from numbagrad.nn.functional.pooling import *  # noqa: F403
from numbagrad.nn.functional.softmax import *  # noqa: F403
from numbagrad.nn.functional.sparse import *  # noqa: F403
from numbagrad.nn.functional.warping import *  # noqa: F403

_overrides.publish(globals(), [name for name in globals() if name[0] != "_"])
