"""The interface of batchbald_redux, which need not be installed."""

from flashbald.compat.batchbald_redux import batchbald, consistent_mc_dropout, joint_entropy
from flashbald.compat.batchbald_redux.batchbald import (
    CandidateBatch,
    compute_conditional_entropy,
    compute_entropy,
    get_bald_batch,
    get_batchbald_batch,
)
from flashbald.compat.batchbald_redux.consistent_mc_dropout import (
    BayesianModule,
    ConsistentMCDropout,
    ConsistentMCDropout2d,
)
from flashbald.compat.batchbald_redux.joint_entropy import (
    DynamicJointEntropy,
    ExactJointEntropy,
    JointEntropy,
    SampledJointEntropy,
)

__all__ = [
    "BayesianModule",
    "CandidateBatch",
    "ConsistentMCDropout",
    "ConsistentMCDropout2d",
    "DynamicJointEntropy",
    "ExactJointEntropy",
    "JointEntropy",
    "SampledJointEntropy",
    "batchbald",
    "compute_conditional_entropy",
    "compute_entropy",
    "consistent_mc_dropout",
    "get_bald_batch",
    "get_batchbald_batch",
    "joint_entropy",
]
