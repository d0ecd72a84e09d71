"""The modules, one file for each family."""

from numbagrad.nn.modules.activation import *  # noqa: F403
from numbagrad.nn.modules.attention import *  # noqa: F403
from numbagrad.nn.modules.container import *  # noqa: F403
from numbagrad.nn.modules.distance import *  # noqa: F403
from numbagrad.nn.modules.dropout import *  # noqa: F403
from numbagrad.nn.modules.flatten import *  # noqa: F403
from numbagrad.nn.modules.linear import *  # noqa: F403
from numbagrad.nn.modules.loss import *  # noqa: F403
from numbagrad.nn.modules.module import *  # noqa: F403
from numbagrad.nn.modules.rnn import *  # noqa: F403
from numbagrad.nn.modules.sparse import *  # noqa: F403
