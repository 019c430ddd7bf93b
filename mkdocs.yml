site_name: lcrc-dist
theme:
  font: false # it would be loaded from another host
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            docstring_options:
              warn_unknown_params: false # pydantic models have no signature in their source
            heading_level: 3
            inherited_members: true
            preload_modules: [lcrc_dist]
            show_root_heading: true
            show_source: false
