"""``forte-ray embed``."""

from forte_ray.commands.common.embedding import run_embed
from forte_ray.commands.common.summaries import EmbedSummary
from forte_ray.engine.cluster.faults import retry_storage
from forte_ray.notes import with_warnings
from forte_ray.options.commands import EmbedOptions
from forte_ray.options.signatures import takes


@takes(EmbedOptions)
@with_warnings
@retry_storage
def embed(options: EmbedOptions) -> EmbedSummary:
    """Write the embeddings of the images in ``source`` to the Parquet folder ``out``.

    Returns
    -------
    EmbedSummary
        How many rows were read, embedded and failed.

    Raises
    ------
    InputError
        If the input or an option can't be used, or another command is writing to the output.
    OSError
        If storage or the cluster keeps failing. The same call goes on from the finished work.
    """
    return run_embed(options)
