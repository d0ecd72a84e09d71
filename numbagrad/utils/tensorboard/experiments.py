"""The messages of TensorBoard's dashboard of hyperparameters."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams import api_pb2, metadata
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData

from numbagrad.core.tensor import Tensor
from numbagrad.utils.tensorboard.arrays import number_of


def _value(name: str, value: object) -> dict[str, object]:
    """A hyperparameter as the fields of a protobuf `Value`. A bool is stored as a number, as PyTorch stores it."""
    if isinstance(value, str):
        return {"string_value": value}
    if not isinstance(value, int | float | np.number | Tensor):
        raise ValueError(f"'{name}' must be an int, float, str, bool or tensor, but is a {type(value).__name__}")
    return {"number_value": number_of(value)}


def _summary(tag: str, **content: object) -> Summary:
    return Summary(value=[{"tag": tag, "metadata": metadata.create_summary_metadata(HParamsPluginData(**content))}])


def hparams(
    hparam_dict: Mapping[str, object],
    metric_dict: Mapping[str, object],
    hparam_domain_discrete: Mapping[str, list[Any]] | None = None,
) -> tuple[Summary, Summary, Summary]:
    """Summaries of an experiment, and of the start and the end of one run. A value of None is left out."""
    if not isinstance(hparam_dict, Mapping) or not isinstance(metric_dict, Mapping):
        raise TypeError("hparam_dict and metric_dict must be dictionaries")
    values = {name: _value(name, value) for name, value in hparam_dict.items() if value is not None}
    domains = {}
    for name, choices in (hparam_domain_discrete or {}).items():
        if name not in hparam_dict or not all(isinstance(choice, type(hparam_dict[name])) for choice in choices):
            raise TypeError(f"hparam_domain_discrete[{name!r}] must list values of the type of hparam_dict[{name!r}]")
        domains[name] = choices
    experiment = api_pb2.Experiment(metric_infos=[{"name": {"tag": name}} for name in metric_dict])
    run = HParamsPluginData().session_start_info
    for name, value in values.items():
        kind = api_pb2.DATA_TYPE_STRING if "string_value" in value else api_pb2.DATA_TYPE_FLOAT64
        column = experiment.hparam_infos.add(name=name, type=kind)
        for choice in domains.get(name, ()):
            column.domain_discrete.values.add(**_value(name, choice))
        setattr(run.hparams[name], *value.popitem())
    return (
        _summary(metadata.EXPERIMENT_TAG, experiment=experiment),
        _summary(metadata.SESSION_START_INFO_TAG, session_start_info=run),
        _summary(metadata.SESSION_END_INFO_TAG, session_end_info={"status": api_pb2.STATUS_SUCCESS}),
    )
