"""``forte-ray audit``."""

from forte_ray.commands.common.auditing import run_audit
from forte_ray.commands.common.summaries import AuditSummary
from forte_ray.engine.cluster.faults import retry_storage
from forte_ray.notes import with_warnings
from forte_ray.options.commands import AuditOptions
from forte_ray.options.signatures import takes


@takes(AuditOptions)
@with_warnings
@retry_storage
def audit(options: AuditOptions) -> AuditSummary:
    """Find at least what share of ``source`` is unlike ``model``'s reference, and which images.

    ``out`` gets ``scores/``, ``audit.json`` and ``report.html``.

    Returns
    -------
    AuditSummary
        The keys of ``audit.json``, and where the report is.

    Raises
    ------
    InputError
        If the input or an option can't be used, or another command is writing to the output.
    OSError
        If storage or the cluster keeps failing. The same call goes on from the finished work.
    """
    return run_audit(options)
