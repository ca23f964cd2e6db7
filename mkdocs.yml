site_name: unity_gym_ppo
site_dir: build/site
use_directory_urls: false
strict: true
hooks: [docs/hooks.py]
exclude_docs: "*.py*"
theme: readthedocs
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [docs/keywords.py]
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            merge_init_into_class: true
            separate_signature: true
            inherited_members: true
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}
            filters: ["!^_"]
nav:
  - index.md
  - Start:
      - tutorial.md
      - your-game.md
      - from-mlagents.md
      - glossary.md
  - Make it learn:
      - choosing-settings.md
      - preset.md
      - curves.md
      - tuning.md
      - troubleshooting.md
  - Train more:
      - runs.md
      - teams.md
      - imitation.md
      - changing-the-game.md
      - scaling.md
  - Ship a model:
      - export.md
      - checking.md
      - hub.md
  - Look up a setting:
      - algorithm.md
      - sac.md
      - networks.md
      - rewards.md
  - Work in Python:
      - envs.md
      - ecosystem.md
      - zoo.md
      - api.md
      - API of envs: reference/envs.md
      - API of models: reference/models.md
      - API of the rest: reference/functions.md
  - Judge or change the library:
      - performance.md
      - checked.md
      - architecture.md
      - CHANGELOG.md
      - CONTRIBUTING.md
