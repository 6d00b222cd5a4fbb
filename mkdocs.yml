site_name: magicc
site_dir: build/site
use_directory_urls: false  # so that the site opens from a folder too
hooks: [tools/site_links.py]

theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      # GitHub's anchors, so that one link serves the plain file and the site.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

nav:
  - index.md
  - Start:
      - start/install.md
      - start/tutorial.md
      - start/alternatives.md
  - Guides:
      - guides/command.md
      - guides/programs.md
      - guides/diffusers.md
      - guides/generate.md
      - guides/training.md
      - guides/ranks.md
      - guides/backends.md
      - guides/explain.md
      - guides/guards.md
      - guides/repro.md
      - guides/record.md
      - guides/ci.md
  - Reference:
      - reference/commands.md
      - reference/config.md
      - reference/api.md
      - reference/findings.md
      - reference/errors.md
      - reference/warm.md
      - reference/validate.md
      - reference/run.md
      - reference/serving.md
      - reference/native.md
      - reference/cache.md
      - reference/reports.md
      - reference/formats.md
  - Project:
      - project/benchmarks.md
      - project/models.md
      - project/architecture.md
      - project/developing.md
