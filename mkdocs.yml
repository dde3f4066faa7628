site_name: jaxbasis
theme: readthedocs
use_directory_urls: false
validation:
  omitted_files: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_section_style: list
            docstring_options: {warnings: false}
            heading_level: 3
            inherited_members: true
            merge_init_into_class: true
            show_root_heading: true
            show_source: false
nav:
  - index.md
  - Start: [tutorial.md, from-r.md, cli.md]
  - Fitting: [data.md, bases.md, terms.md, fitting.md, smoothing.md, knots.md, families.md, uncertainty.md, collinearity.md, descent.md, autodiff.md]
  - Other tools: [tables.md, cubes.md, plots.md, scikit-learn.md, saving.md]
  - Inside: [scale.md, gpu.md, speed.md, compiling.md, accuracy.md, format.md, architecture.md]
  - reference.md
