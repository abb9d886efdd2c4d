site_name: cmcstats
strict: true
theme: readthedocs
exclude_docs: "*.py"
nav:
  - index.md
  - questions.md
  - output.md
  - data.md
  - designs.md
  - doses.md
  - decisions.md
  - sharing.md
  - validation.md
  - outcomes.md
  - survival.md
  - files.md
  - methods.md
  - glossary.md
  - migrating.md
  - api.md
  - benchmarks.md
  - format.md
  - architecture.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options: {warn_unknown_params: false}
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            inherited_members: true
            members_order: source
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: false
            show_source: false
