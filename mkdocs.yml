site_name: tfckpt
site_dir: build/site
theme:
  name: readthedocs
  highlightjs: false
exclude_docs: |
  *.py
  __pycache__/
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - index.md
  - Guides:
      - guides/recipes.md
      - guides/reading.md
      - guides/editing.md
      - guides/tables.md
      - guides/diagnosing.md
      - guides/porting.md
      - guides/templates.md
      - guides/porting-to-transformers.md
      - guides/keras.md
      - guides/export.md
      - guides/models.md
      - guides/finding-the-model.md
      - guides/preprocessing.md
      - guides/eager.md
      - guides/gradients.md
      - guides/devices.md
      - guides/tracing.md
      - guides/remote.md
      - guides/cluster.md
  - Reference:
      - reference/commands.md
      - reference/api.md
      - reference/api-eager.md
      - reference/ops.md
      - reference/formats.md
      - reference/besides-tensors.md
      - reference/porting-rules.md
      - reference/limits.md
      - reference/platforms.md
      - reference/performance.md
  - Internals:
      - architecture.md
      - internals/extending.md
      - internals/releases.md
