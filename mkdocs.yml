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
            heading_level: 3
            inherited_members: true
            preload_modules: [lcrc_dist]
            show_root_heading: true
            show_source: false
