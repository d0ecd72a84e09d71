"""The modules, one file for each family."""

from numbagrad.nn.modules import compiled  # which tells `compile` how to wrap a Module
from numbagrad.nn.modules.activation import *  # noqa: F403
from numbagrad.nn.modules.adaptive import *  # noqa: F403
from numbagrad.nn.modules.attention import *  # noqa: F403
from numbagrad.nn.modules.batchnorm import *  # noqa: F403
from numbagrad.nn.modules.container import *  # noqa: F403
from numbagrad.nn.modules.conv import *  # noqa: F403
from numbagrad.nn.modules.distance import *  # noqa: F403
from numbagrad.nn.modules.dropout import *  # noqa: F403
from numbagrad.nn.modules.flatten import *  # noqa: F403
from numbagrad.nn.modules.fold import *  # noqa: F403
from numbagrad.nn.modules.instancenorm import *  # noqa: F403
from numbagrad.nn.modules.lazy import *  # noqa: F403
from numbagrad.nn.modules.linear import *  # noqa: F403
from numbagrad.nn.modules.loss import *  # noqa: F403
from numbagrad.nn.modules.module import *  # noqa: F403
from numbagrad.nn.modules.normalization import *  # noqa: F403
from numbagrad.nn.modules.padding import *  # noqa: F403
from numbagrad.nn.modules.pixelshuffle import *  # noqa: F403
from numbagrad.nn.modules.pooling import *  # noqa: F403
from numbagrad.nn.modules.rnn import *  # noqa: F403
from numbagrad.nn.modules.sparse import *  # noqa: F403
from numbagrad.nn.modules.transformer import *  # noqa: F403
from numbagrad.nn.modules.upsampling import *  # noqa: F403
