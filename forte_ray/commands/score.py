"""``forte-ray score``."""

import functools
from dataclasses import asdict

from forte_ray.auditing.mri.scan_evidence import scan_counts
from forte_ray.cleaning.mri.volumes import volume_summary, write_volumes
from forte_ray.columns import contrasts_of, passthrough_columns
from forte_ray.commands.common.embedding import embeddings_of
from forte_ray.commands.common.opening import (
    open_batch,
)
from forte_ray.commands.common.summaries import ScoreSummary, require_some_success
from forte_ray.detection.model_files import StoredModel
from forte_ray.detection.scorer import Scorer
from forte_ray.detection.scoring import judge_scans, score_rows
from forte_ray.detection.two_sample import require_exact
from forte_ray.engine.cluster.faults import retry_storage
from forte_ray.engine.runs import Run, run_identity
from forte_ray.engine.stage_executor import StageExecutor
from forte_ray.notes import with_warnings
from forte_ray.options.commands import ScoreOptions
from forte_ray.options.signatures import takes
from forte_ray.sources.requirements import requirements_in
from forte_ray.storage.addresses import locate
from forte_ray.storage.run_folder import RunFolder, refuse_if_leased


@takes(ScoreOptions)
@with_warnings
@retry_storage
def score(options: ScoreOptions) -> ScoreSummary:
    """Score each image or embedding in ``source`` against ``model``, into the Parquet folder ``out``.

    Returns
    -------
    ScoreSummary
        How many rows were read, failed and flagged.

    Raises
    ------
    InputError
        If the input or an option can't be used, or another command is writing to the output.
    OSError
        If storage or the cluster keeps failing. The same call goes on from the finished work.
    """
    model = StoredModel.open(locate(options.model))
    out = locate(options.out)
    scorer = model.scorer
    if options.two_sample:
        require_exact(scorer)
        scorer = scorer.content_only()
    passthrough = passthrough_columns(options.keep_columns, scorer.columns)
    refuse_if_leased(out)
    batch, specs = open_batch(
        scorer, options.source, options, passthrough, requirements=requirements_in(options.require)
    )
    folder = RunFolder(out, run_identity("score", options, batch, passthrough, model=model.fingerprint))
    run = Run(folder, batch, specs, options, model.manifest_file)
    run.carry_out(functools.partial(_score, run, model, scorer, options, passthrough))
    counts = folder.counts()
    scored = counts["read"] - counts["failed"] - counts.get("ruled_out", 0)
    return ScoreSummary(
        out=str(out),
        alpha=options.alpha,
        scored=scored,
        expected_by_chance=scored * scorer.calibration.chance_rate(options.alpha),
        volumes=volume_summary(out),
        limit=run.limit,
        **counts,
    )


def _score(
    run: Run, model: StoredModel, scorer: Scorer, options: ScoreOptions, passthrough: list[str]
) -> None:
    rows, out, alpha = run.rows, run.folder.location, options.alpha
    scorer = scorer.bind(rows.described(None), "score", alpha)
    if options.two_sample or rows.of_slices:  # they are read twice, so they are embedded first
        rows = embeddings_of(run, scorer.secret_or(run.secret))
    with StageExecutor(run, rows, out) as executor:
        stats = score_rows(
            executor, scorer, model.shards(), alpha, run.rows.carried(passthrough), options.two_sample
        )
        judged = judge_scans(executor, scorer, alpha) if rows.of_slices else None
    require_some_success(run.folder, stats, out)
    counts = asdict(stats) | {"skipped": run.rows.skipped}
    if judged is not None:
        # Only reading shows the contrasts of embeddings.
        scorer.check_alpha(alpha, True, contrasts_of(judged))
        write_volumes(out, judged)
        counts["scans"] = scan_counts(judged, scorer)
    run.check_ids()
    run.finish(counts)
