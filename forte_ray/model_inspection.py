"""What ``Model.inspect`` does: the steps of `inspect`, on rows in this process."""

from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from forte_ray.annotations.classes import Classes
from forte_ray.annotations.originals import GivenOriginals
from forte_ray.cleaning.fates import DropRule
from forte_ray.cleaning.label_check import GIVEN_LABEL, LabelColumn
from forte_ray.columns import MEASURED_COLUMNS
from forte_ray.detection.appearance import first_appearance
from forte_ray.detection.space import Space
from forte_ray.encoders.catalogue import parse_encoders
from forte_ray.encoders.compute import Compute
from forte_ray.encoders.embedding import learning_defects
from forte_ray.encoders.feeding import embed_images
from forte_ray.encoders.kinds import describe
from forte_ray.errors import EmptySource, InputError
from forte_ray.executor import LocalExecutor
from forte_ray.inspection.steps import InspectSettings, inspect_rows
from forte_ray.notes import collecting
from forte_ray.options.python import ModelInspectOptions
from forte_ray.sources.in_memory.model_input import ModelInput
from forte_ray.sources.in_memory.rows import image_rows


def inspect_here(options: ModelInspectOptions) -> pa.Table:
    compute = Compute.checked(options)
    encoders = parse_encoders(options.encoders)
    given = ModelInput.of(
        options.data, options.image_column, None if options.encoders == "default" else encoders
    )
    with compute.selected(), collecting():
        table, widths, appearances, originals = given.embeddings, given.widths, given.appearances, None
        if table is None:
            images = image_rows(given.images)
            if images.of_slices:
                raise InputError("Model.inspect takes images. For scans, use forte_ray.inspect.")
            bit_depth = images.bit_depth()
            specs = [replace(spec, bit_depth=bit_depth) for spec in describe(encoders)]
            specs = learning_defects(specs, images.count) if options.defects else specs
            table = embed_images(images, compute.embedder(specs, follows_model=False), MEASURED_COLUMNS)
            widths = {spec.name: spec.width for spec in specs}
            appearances = {spec.name: spec.appearance for spec in specs if spec.appearance}
            originals = GivenOriginals(given.images) if isinstance(given.images, Sequence) else None
        if not len(table):
            raise EmptySource("data is empty. Give at least one row.")
        table, _ = given.labelled(table, options.ids)
        column = None if options.labels is None else GIVEN_LABEL
        if column:
            table = table.append_column(column, given.texts("labels", options.labels, len(table)))
        settings = InspectSettings(
            space=Space(widths, unit_length=True),
            appearance_spec=first_appearance(appearances),
            oddest=options.oddest,
            copy_rule=options.copies,
            classes=Classes(column),
            drop_rule=DropRule(options.ignore_labels, options.drop_crops, originals),
            labels=LabelColumn(column) if column else None,
        )
        executor = LocalExecutor(table, compute.gpu)
        inspect_rows(executor, settings)
    return executor.output()
