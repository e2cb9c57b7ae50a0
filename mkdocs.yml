site_name: kmmd
site_dir: build/site
use_directory_urls: false # so that the site opens from the disk
strict: true
validation:
  anchors: warn
  unrecognized_links: warn
theme:
  name: readthedocs
  highlightjs: false # it would come from another host
exclude_docs: |
  *.py
  __pycache__/
hooks: [docs/reference.py]
plugins:
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: ["docs/reference.py:Docstrings"]
            docstring_style: google
            docstring_section_style: list
            docstring_options: { returns_multiple_items: false, returns_named_value: false }
            merge_init_into_class: true
            inherited_members: true
            separate_signature: true
            show_root_heading: true
            show_if_no_docstring: true
            show_source: false
