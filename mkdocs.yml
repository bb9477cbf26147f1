site_name: ce4l_avalanche
strict: true
use_directory_urls: false
theme:
  name: material
  font: false
  features: [navigation.sections, navigation.footer, content.code.copy, search.highlight]
hooks: [scripts/site_hooks.py]
markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
plugins:
  - search:
      separator: '[\s\-.,:()\[\]"/]+'
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: sphinx
            docstring_options: {warnings: false}
            docstring_section_style: list
            filters:  # Classes, public functions, and the methods that users call or write.
              - '^[A-Z][A-Za-z0-9]+$'
              - '^(ce4l_\w+|check_\w+|compare|continue_run|load_run|run|continual_summary|ranking_accuracy|top5_recall)$'
              - '^(moment|planning|segmentation)_scores$'
              - '^(make_\w+|label_only|needs|read|load|model_arguments|loss|outcomes|guess|kept_\w+|lead_with|predict_one|exported)$'
              - '^(task_of|arrange|clip|make|show|join|batch|forward|after_head|unknown|routing_vectors)$'
              - '^((load_)?state_dict|add_classes|storage(_bytes)?|bytes_needed|fill|require_model|caveats|add|trim|sample|datasets)$'
              - '^(encode|shared_parameters|distilled|least_squares|from_scores)$'
              - '^(recognises|videos|segments|timelines|collecting|use_label)$'
              - '^(restore|predict|live|policy|teach|forget|merge|save|reset|step|finish|looks)$'
            merge_init_into_class: true
            separate_signature: true
            show_root_full_path: false
            show_root_toc_entry: false
            show_source: false
nav:
  - Start: index.md
  - Tutorials:
      - From videos to a comparison: tutorial.md
      - Your own head and method: tutorial-own-parts.md
      - Teach a running model: tutorial-teach.md
  - Bring data: [own-data.md, importing.md, datasets.md, video.md]
  - Run a study: [compare.md, scenarios.md, streams.md, methods.md, configuration.md, runs.md, grids.md, reports.md]
  - Beyond features: [backbones.md, video-language.md, robots.md]
  - Use a model: [predicting.md, teaching.md, live.md]
  - Write code: [avalanche.md, extending.md]
  - Reference:
      - commands.md
      - Python and gin:
          - reference.md
          - api/run.md
          - api/benchmarks.md
          - api/training.md
          - api/models.md
          - api/evaluation.md
          - api/experiment.md
          - api/data.md
          - api/layouts.md
          - api/engine.md
          - api/testing.md
          - api/top.md
      - metrics.md
      - formats.md
      - stock.md
      - results.md
      - protocol.md
      - performance.md
      - upgrading.md
      - architecture.md
