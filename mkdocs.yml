site_name: Trainway
site_dir: site
use_directory_urls: false  # so that the built manual opens from a folder, without a server
strict: true
validation: {omitted_files: warn, anchors: warn, unrecognized_links: warn}

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, navigation.footer]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default, primary: teal}
    - {media: "(prefers-color-scheme: dark)", scheme: slate, primary: teal}

markdown_extensions:
  - toc: {permalink: true}
  - pymdownx.highlight
  - pymdownx.superfences

nav:
  - index.md
  - Tutorials:
      - tutorials/photographs.md
      - tutorials/detector.md
      - tutorials/script.md
      - tutorials/chat.md
      - tutorials/own-code.md
      - tutorials/pipeline.md
  - Training:
      - first-spec.md
      - data.md
      - annotations.md
      - training.md
      - detection.md
      - tabular.md
      - language.md
      - labels.md
      - scripts.md
      - runtime.md
      - plugins.md
      - sweeps.md
      - gpu.md
  - Runs and models:
      - runs.md
      - lineage.md
      - web.md
      - python.md
      - faults.md
      - promotion.md
      - prediction.md
      - serving.md
      - privacy.md
  - Clusters and the cloud:
      - ssh.md
      - clusters.md
      - kubernetes.md
      - azure.md
      - scaling.md
      - team.md
  - Reference:
      - spec.md
      - commands.md
      - api.md
      - errors.md
      - presets.md
      - performance.md
      - formats.md
      - architecture.md
