site_name: Forte Ray
theme:
  name: readthedocs
  highlightjs: false
validation:
  anchors: warn
  omitted_files: warn
nav:
  - index.md
  - install.md
  - concepts.md
  - Guides:
      - guides/clean-a-crawl.md
      - guides/clean-a-labelled-set.md
      - guides/check-parts.md
      - guides/check-scans.md
      - guides/watch-a-stream.md
      - guides/recipes.md
  - Reference:
      - options.md
      - commands.md
      - inputs.md
      - stores.md
      - mri.md
      - outputs.md
      - audits.md
      - review.md
      - export.md
      - encoders.md
      - clusters.md
      - deploying.md
      - serving.md
      - evaluation.md
      - warnings.md
      - privacy.md
  - Method:
      - method.md
      - audit-method.md
      - detection.md
      - speed.md
