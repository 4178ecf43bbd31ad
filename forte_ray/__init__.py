"""Find the images that don't belong, with a false alarm rate that holds.

The names in ``__all__`` are the public interface. Every submodule is private.
"""

import importlib
from typing import TYPE_CHECKING, Any

from forte_ray.errors import InputError
from forte_ray.extras import require_extra
from forte_ray.notes import Note
from forte_ray.version import __version__

if TYPE_CHECKING:
    from forte_ray.auditing.evidence.bounds import novel_fraction_bound
    from forte_ray.commands.audit import audit
    from forte_ray.commands.common.summaries import (
        AuditSummary,
        EmbedSummary,
        ExportSummary,
        FitSummary,
        InspectSummary,
        ScoreSummary,
    )
    from forte_ray.commands.compare import Comparison, compare
    from forte_ray.commands.demo import DemoSummary, demo
    from forte_ray.commands.doctor import DoctorSummary, doctor
    from forte_ray.commands.embed import embed
    from forte_ray.commands.evaluate import Evaluation, evaluate
    from forte_ray.commands.export import export
    from forte_ray.commands.fit import fit
    from forte_ray.commands.inspect import inspect
    from forte_ray.commands.monitor import MonitorSummary, monitor
    from forte_ray.commands.score import score
    from forte_ray.commands.serve import serve
    from forte_ray.commands.similar import SimilarSummary, similar
    from forte_ray.detection.prdc import prdc
    from forte_ray.encoders.base import Encoder
    from forte_ray.engine.datasets import embed_dataset, score_dataset
    from forte_ray.images.geometry import Geometry
    from forte_ray.model import AuditResult, Model
    from forte_ray.schema.encoder_spec import AppearanceParts, EncoderSpec, Preprocessing
    from forte_ray.serving.application import application
    from forte_ray.serving.guards import proxy_middleware

__all__ = [
    "AppearanceParts",
    "AuditResult",
    "AuditSummary",
    "Comparison",
    "DemoSummary",
    "DoctorSummary",
    "EmbedSummary",
    "Encoder",
    "EncoderSpec",
    "Evaluation",
    "ExportSummary",
    "FitSummary",
    "Geometry",
    "InputError",
    "InspectSummary",
    "Model",
    "MonitorSummary",
    "Note",
    "Preprocessing",
    "ScoreSummary",
    "SimilarSummary",
    "__version__",
    "application",
    "audit",
    "compare",
    "demo",
    "doctor",
    "embed",
    "embed_dataset",
    "evaluate",
    "export",
    "fit",
    "inspect",
    "monitor",
    "novel_fraction_bound",
    "prdc",
    "proxy_middleware",
    "score",
    "score_dataset",
    "serve",
    "similar",
]

# Imported on first use: `--help` needs none of them, and all but the commands work without Ray.
_HOMES = {
    "Model": "model",
    "AuditResult": "model",
    "prdc": "detection.prdc",
    "novel_fraction_bound": "auditing.evidence.bounds",
    "audit": "commands.audit",
    "demo": "commands.demo",
    "doctor": "commands.doctor",
    "DoctorSummary": "commands.doctor",
    "embed": "commands.embed",
    "compare": "commands.compare",
    "evaluate": "commands.evaluate",
    "export": "commands.export",
    "fit": "commands.fit",
    "inspect": "commands.inspect",
    "monitor": "commands.monitor",
    "score": "commands.score",
    "serve": "commands.serve",
    "similar": "commands.similar",
    "SimilarSummary": "commands.similar",
    "application": "serving.application",
    "proxy_middleware": "serving.guards",
    "EmbedSummary": "commands.common.summaries",
    "FitSummary": "commands.common.summaries",
    "ExportSummary": "commands.common.summaries",
    "InspectSummary": "commands.common.summaries",
    "ScoreSummary": "commands.common.summaries",
    "AuditSummary": "commands.common.summaries",
    "MonitorSummary": "commands.monitor",
    "DemoSummary": "commands.demo",
    "Evaluation": "commands.evaluate",
    "Comparison": "commands.compare",
    "embed_dataset": "engine.datasets",
    "score_dataset": "engine.datasets",
    "Encoder": "encoders.base",
    "EncoderSpec": "schema.encoder_spec",
    "AppearanceParts": "schema.encoder_spec",
    "Preprocessing": "schema.encoder_spec",
    "Geometry": "images.geometry",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if _HOMES[name].startswith(("commands.serve", "serving.")):
        require_extra("serve")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
