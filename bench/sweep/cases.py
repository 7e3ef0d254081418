"""The list of cases: a name, and what builds its contenders."""

from collections.abc import Callable
from functools import partial

from torch import bfloat16, float16, float64

from bench.sweep import adapters, classification, command, forward, regression
from bench.sweep.shapes import Race
from bench.sweep.shapes import Shape as S

type Cases = dict[str, Callable[[], Race]]
ONE_THREAD = ", one thread"
MILLION = 1_000_000


def _each(title: str, build: Callable[..., Race], *rows: tuple) -> Cases:
    return {title.format(*row): partial(build, *row) for row in rows}


_ODD = [S(20_000, dtype=dtype) for dtype in (float16, bfloat16, float64)]
_ODD += [S(20_000, layout=layout) for layout in ("NCT", "TNC", "CTN")]
_EDGES = [S(100, 5, 2), S(100), S(MILLION, 5, 2), S(2000, 1000, 10), S(1000, 20, 1000)]
_SMALL, _TEN_TIMES = S(10_000), S(500_000)
_FILES = [("score", "npy", S(MILLION, 5, 10))]
_FILES += [("select", form, S()) for form in ("big-endian.npy", "Fortran.npy", "npz")]

SECTIONS: dict[str, Cases] = {
    "Scores": _each(
        "{}, {}",
        classification.score,
        *(("bald", shape) for shape in [*_EDGES, *_ODD, S(), _TEN_TIMES]),
        *((name, _SMALL) for name in ("entropy", "expected_entropy", "mean_std")),
        ("margin", S(1000, 20, 1000)),
        ("variation_ratio", S(MILLION, 5, 2)),
    )
    | _each("{}, {}" + ONE_THREAD, classification.score, ("bald", _SMALL))
    | _each("score, {} maps, T={}, C={}, {} square", classification.maps, (16, 10, 20, 64))
    | _each("score, sigmoid, {}", classification.sigmoid, (S(20_000, 20, 50),)),
    "Selection": _each(
        "select, b={:,}, {}",
        classification.select,
        (1, S(100, 5, 2)),
        *((10, shape) for shape in [*_EDGES[1:], *_ODD[::2], S(), _TEN_TIMES]),
        (1000, S(10_000, 20, 100)),
    )
    | _each("select, b={}, {}" + ONE_THREAD, classification.select, (10, _SMALL))
    | _each(
        "select, top-k, b={:,}, {}",
        classification.top_k,
        (10, S(100, 5, 2)),
        (10, S(100)),
        (1000, S(MILLION, 5, 2)),
        (1000, _SMALL),
    )
    | _each("select, power, b={:,}, {}", classification.power, (1000, S(MILLION, 5, 10))),
    "Information and metrics": _each("epig, {} targets, {}", classification.epig, (100, _SMALL))
    | _each(
        "{}, {}",
        classification.conditional,
        ("gain", S(2000)),
        ("conditional_entropy", S(100_000, 5, 2)),
        ("mutual_information", S(2000, 20)),
    )
    | _each("{}, {}", classification.joint, ("joint_entropy", S(3)), ("joint_information", S(100)))
    | _each(
        "metrics.{}, {}",
        classification.metric,
        ("nll", _SMALL),
        ("brier", S(1000, 20, 1000)),
        ("calibration_error", S(100_000, 5, 2)),
        ("rejection", _SMALL),
    ),
    "Regression": _each(
        "regression.moments, {}", regression.moments, (S(100, 5, 1),), (S(100_000, 100, 1),)
    )
    | _each("regression.covariance, {}", regression.covariance, (_SMALL,), (S(3000, 57, 24),))
    | _each("regression.log_likelihood, {}", regression.log_likelihood, (S(100_000, 100, 1),))
    | _each(
        "regression.select, b={}, {}",
        regression.select,
        (10, S(1000, 100, 1)),
        (10, S(10_000, 100, 1)),
        (23, S(31_000, 61, 1)),
        (100, S(100_000, 100, 1)),
        (10, S(MILLION, 5, 1)),
        (10, S(10_000, 100, 3)),
        (10, S(3000, 57, 24)),
    ),
    "Forward passes": _each(
        "{}, {}",
        forward.run,
        ("sample", S(100, 5, 2)),
        (forward.OWN_CLASS, S(100, 5, 2)),
        (forward.GATED, S(130, 7, 7)),
        *((forward.NARROW, shape) for shape in (S(100, 5, 2), S(1000, 20, 2))),
        ("sample", S(100, 1000)),
        ("sample", S(1000, 20, 1000)),
        *(("sample", S(2000, 20, dtype=dtype)) for dtype in (bfloat16, float64)),
        ("MCDropout", S(100, 20)),
        ("regression.predict", S(5000, 20, 1)),
        ("acquire", S(50_000, 5)),
        ("Campaign.ask", S(2000)),
    )
    | _each(
        "masked_linear, {}",
        forward.masked_linear,
        (S(100, 5, 2),),
        (S(1000, 20, 1000),),
        (S(1000, 20, 1000, bfloat16),),
    ),
    "The command line": _each("flashbald {}, {}, {}", partial(command.run, whole=False), *_FILES)
    | _each("flashbald {}, {}, {}, whole process", partial(command.run, whole=True), *_FILES),
    "Adapters": _each(
        "{}, {}",
        adapters.redux,
        ("get_batchbald_batch", _SMALL),
        ("get_bald_batch", _SMALL),
        ("compute_entropy", _SMALL),
        ("compute_batch", S(2000)),
    )
    | _each("BayesianModule, {}", adapters.redux_layers, (S(128),))
    | _each("{}, {}", adapters.baal, ("BALD", _SMALL), ("BatchBALD", _SMALL))
    | _each("{}, {}", adapters.skactiveml, ("query", S(10_000, 20)), ("batch_bald", _SMALL))
    | _each("{} on KimCNN, {}", adapters.small_text, ("BALD", S(1000, 10)), ("BatchBALD", S(1000)))
    | _each(
        "{}, {}",
        adapters.modal,
        ("mc_dropout_bald", S(10_000, 50)),
        ("mc_dropout_batchbald", S(10_000, 50)),
    ),
}
